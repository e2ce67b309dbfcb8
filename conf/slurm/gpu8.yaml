# Request whole nodes of eight GPUs, with all their memory, for a day at a time.
defaults:
  - default

gpus_per_node: 8
cpus_per_task: 8
memory: "0"
time: "24:00:00" # Without the quotes, YAML reads this as one number.
