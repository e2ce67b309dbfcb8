"""This folder stores prepared data as WebDataset shards with a manifest, on a disk or behind a URL.

A shard is a tar file of packs, and a pack is a small group of examples that is read as one unit. Start with
`manifest.py`, which describes a data folder, and then read `writer.py` for the format of a shard.
"""
