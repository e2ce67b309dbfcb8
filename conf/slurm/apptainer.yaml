# The ranks run in the Apptainer image slurm.container, which has Polyhead installed.
defaults:
  - default

container_runtime: apptainer
