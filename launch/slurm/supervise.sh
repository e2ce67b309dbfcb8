job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
restarts=${SLURM_RESTART_COUNT:-0}
if ((restarts > max_requeues)); then
  echo "Slurm has restarted this job more than slurm.max_requeues=$max_requeues times. Submit it again to go on." >&2
  exit 75
fi

"${command[@]}" &
step=$!

# Slurm sends USR1 before the time limit. srun passes it to the ranks, which save and exit with 75.
deadline=
trap 'deadline=${deadline:-$((SECONDS + notice_seconds * 9 / 10))}; kill -USR1 "$step"' USR1
# On pre-emption or scancel the ranks get TERM themselves. If this shell ended, Slurm would kill them as they save.
trap : TERM
while kill -0 "$step" 2>/dev/null && [[ -z $deadline || $SECONDS -lt $deadline ]]; do sleep 1; done
if kill -0 "$step" 2>/dev/null; then
  status=75 # still busy, and the limit is near: go on from the last checkpoint
else
  wait "$step"
  status=$?
fi

case $status in
  75 | 138 | 143) ;; # stopped; or ended by USR1 or TERM while Python was starting
  *) exit "$status" ;;
esac
if [[ -e $run/STOP || -e $run/STOPPED ]]; then
  echo "Stopped by its STOP file. Submit it again to go on." >&2
elif [[ ! $(squeue --noheader --jobs="$job" --format=%T) =~ ^(RUNNING|SIGNALING)$ ]]; then
  echo "Cancelled, or requeued by Slurm itself." >&2
elif ((restarts >= max_requeues)); then
  echo "Requeued slurm.max_requeues=$max_requeues times. Submit it again to go on." >&2
else
  echo "Requeueing: restart $((restarts + 1)) of at most $max_requeues." >&2
  scontrol requeue "$job"
fi
exit 75
