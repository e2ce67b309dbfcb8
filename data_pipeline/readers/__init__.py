"""This package parses corpora, with one module for each file format.

Start with `corpus`, which reads parallel text, or with `fields`, which reads the records of the other tasks. `formats`
picks a file's reader. `table`, `records`, `columns` and `markup` hold what several formats share.
"""
