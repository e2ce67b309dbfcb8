# No GPUs: one rank on each node.
defaults:
  - default

gpus_per_node: 0
