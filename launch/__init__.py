"""The ways into Polyhead: the `polyhead` command, the script for launchers, the Python API and Slurm.

`deepspeed launch/train.py` puts this folder first on the import path, so a file directly in it would shadow a library
of the same name. That is why commands live a level down.
"""
