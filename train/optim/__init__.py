"""This package holds the Muon optimizer and what it needs to work on ZeRO's shards. Start reading at `muon.py`."""
