"""Each module here defines one kind of data, which says how files become examples.

`data.kind=NAME` chooses the class `Config` of NAME.py, which must not import torch. Start with `pairs.py`, the parallel
text of translation. The other kinds build on the classes in `base/`.
"""
