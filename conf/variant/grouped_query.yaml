# @package _global_
# In grouped-query attention, groups of heads share their keys and values (Ainslie et al., 2023).
model:
  variants:
    grouped_query:
      groups: null
