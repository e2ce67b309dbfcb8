#!/usr/bin/env bash
# Runs a Slurm of two nodes on loopback until it gets a signal. It needs root, slurm-wlm and munge.
#   slurm.sh FOLDER CONTROLLER_PORT PORT PORT [GPUS] &     and then: export SLURM_CONF=FOLDER/slurm.conf
# Jobs in the partition `urgent` pre-empt those in `main`, which Slurm then cancels and does not requeue.
# With GPUS, each node claims that many GPUs, a CPU for each and 400 GB. The GPUs are links to /dev/null.
set -euo pipefail
home=$1 gpus=${5:-0} me=$(hostname -s)
export SLURM_CONF=$home/slurm.conf
mkdir -p "$home/state"

resources=CPUs=1
if ((gpus)); then
  resources="CPUs=$gpus RealMemory=400000 Gres=gpu:$gpus"
  for ((gpu = 0; gpu < gpus; gpu++)); do ln -s /dev/null "$home/gpu$gpu"; done
  echo "Name=gpu File=$home/gpu[0-$((gpus - 1))]" > "$home/gres.conf"
fi

{
  printf '%s\n' ClusterName=polyhead "SlurmctldHost=$me(127.0.0.1)" "SlurmctldPort=$2" SlurmUser=root
  printf '%s\n' "AuthInfo=socket=$home/auth,cred_expire=5" CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
  printf '%s\n' "StateSaveLocation=$home/state" "SlurmdSpoolDir=$home/spool-%n"
  printf '%s\n' "SlurmctldPidFile=$home/ctld.pid" "SlurmdPidFile=$home/%n.pid"
  printf '%s\n' "SlurmctldLogFile=$home/ctld.log" "SlurmdLogFile=$home/%n.log"
  printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none ReturnToService=2
  printf '%s\n' SelectType=select/cons_tres SlurmdParameters=config_overrides PreemptType=preempt/partition_prio
  printf '%s\n' PreemptMode=CANCEL SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
  if ((gpus)); then echo GresTypes=gpu; fi
  echo "NodeName=node1 NodeHostname=$me NodeAddr=127.0.0.1 Port=$3 $resources"
  echo "NodeName=node2 NodeHostname=$me NodeAddr=127.0.0.1 Port=$4 $resources"
  echo "PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=120"
  echo "PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF"
} > "$SLURM_CONF"

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
mungekey --create --force --keyfile "$home/key"
munged --foreground --force --socket "$home/auth" --key-file "$home/key" --pid-file "$home/munged.pid" \
  --seed-file "$home/seed" &
for _ in {1..100}; do [[ -S $home/auth ]] || sleep 0.1; done
slurmctld -D -c &
for node in node1 node2; do slurmd -D -N $node & done
wait -n
