# One SLURM task for each job. With trainer=gpus, that task starts a process for each of its GPUs.
defaults:
  - submitit_slurm
  - _self_

timeout_min: 240
tasks_per_node: 1
cpus_per_task: 8
gpus_per_node: 1
mem_gb: 32
