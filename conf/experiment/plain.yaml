# @package _global_
# Train on any data with the model, loss, optimizer and schedule of Vaswani et al., 2017, and no extras.
run:
  dir: runs/plain
