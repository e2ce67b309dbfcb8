"""This package turns a name in the config into files, and their bytes into text.

Start with `locate`, which resolves paths, globs and URLs. `file` and `archives` unpack what it finds, and `decoding`
gives the text. The parsers of the formats are in `data_pipeline.readers`.
"""
