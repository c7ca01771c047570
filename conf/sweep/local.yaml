# @package _global_
# Runs all jobs of a sweep at once on this machine, through submitit as slurm.yaml does. Needs the slurm extra.
#   detector train -m +sweep=local data.root=my_photos minutes=1 seed=0,1
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 10080
