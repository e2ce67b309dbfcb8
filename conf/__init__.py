"""Hydra configs. This file lets Hydra find them as `pkg://polyhead.conf`."""
