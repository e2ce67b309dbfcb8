"""This package turns runs into Slurm jobs for `polyhead submit`.

Start with `jobs.py`, which decides what to run. `script.py` writes each job's sbatch script, and `queue.py` submits it.
`container.py` finds what a container must mount, and `torch_build.py` whether the job could use its GPUs.
"""
