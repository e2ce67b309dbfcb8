# @package _global_
# The paper's model, loss, optimizer and schedule with no extras, for any data.
run:
  dir: runs/plain
