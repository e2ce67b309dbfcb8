# @package _global_
# This is the student of `polyhead distill`. With train.teacher, `auto` chooses a shape that decodes quickly.
defaults:
  - auto
  - _self_

run:
  dir: runs/student
decode:
  beam: 1
