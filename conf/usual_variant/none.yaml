# @package _global_
# The name of the file chosen from this group is the default of `variant`. An experiment overrides this group, because
# it cannot override `variant` itself, which comes after it in train.yaml's defaults list.
