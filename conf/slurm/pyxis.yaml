# The ranks run in the image slurm.container, which has Polyhead installed, through Slurm's Pyxis plug-in.
defaults:
  - default

container_runtime: pyxis
