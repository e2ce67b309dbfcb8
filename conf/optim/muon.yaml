# Use Muon for the blocks' weight matrices and AdamW for the rest. Muon's updates are scaled to the size of AdamW's, so
# it keeps Adam's learning rate schedule.
defaults:
  - adam

kind: muon
weight_decay: 0.1
clip_norm: 1.0
