# @package _global_
# This makes `rotary` the default of `variant`. none.yaml explains how.
