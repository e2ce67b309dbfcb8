# @package _global_
# The file's name is what `variant` is when the command line has none. An experiment cannot override `variant`
# itself, which comes after it.
