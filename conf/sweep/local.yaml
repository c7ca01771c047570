# @package _global_
# slurm.yaml's path through submitit, on this machine, with all jobs at once. Needs the slurm extra.
#   detector train -m +sweep=local data.root=my_photos minutes=1 seed=0,1
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 10080
