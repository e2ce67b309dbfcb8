# @package _global_
# The Universal Transformer repeats one block over depth (Dehghani et al., 2018). It adds the positions itself, at every
# step.
model:
  positions: none
  variants:
    universal:
      halting: false
      ponder_cost: 0.01
