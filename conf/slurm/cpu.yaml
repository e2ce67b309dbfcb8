# Request no GPUs, and run one rank on each node.
defaults:
  - default

gpus_per_node: 0
