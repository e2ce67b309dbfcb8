"""Jobs for Slurm: what to run, as which script, and handing it in."""
