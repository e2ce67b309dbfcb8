"""This package starts a job's processes, lets them communicate and check each other, and stops them.

Start with `ranks.py`, which holds the process group and the collectives that the trainer uses.
"""
