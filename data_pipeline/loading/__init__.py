"""Loading turns shards into each rank's micro-batches, in an order that the seed determines.

Start with `loader.py`. It reads the packs of a `dataset.py` in the sequence that `order.py` gives. A pack is a small
group of examples that is stored and shuffled as one unit.
"""
