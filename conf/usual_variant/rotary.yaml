# @package _global_
# See none.yaml.
