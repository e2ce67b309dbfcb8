"""This folder holds the Hydra configs, which Hydra finds as `pkg://polyhead.conf`. Start with `train.yaml`."""
