# @package _global_
# One SLURM job, on one node, for each job of a sweep. Needs the slurm extra.
#   detector train -m +sweep=slurm +experiment=voc optim.lr=1e-3,3e-3 hydra.launcher.partition=gpu
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    tasks_per_node: 1 # the job starts its own ranks; to use several GPUs, raise gpus_per_node and cpus_per_task
    gpus_per_node: 1
    cpus_per_task: 12
    timeout_min: 240
    max_num_timeout: 20 # a job that runs out of time is requeued, and resumes
