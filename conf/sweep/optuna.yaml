# @package _global_
# Search for the settings with the best validation mAP. Needs the optuna extra.
#   detector train -m +sweep=optuna data.root=my_photos minutes=3 hydra.sweeper.n_trials=20
# More ranges go on the command line: 'augment.mosaic.p=interval(0,1)' 'freeze=choice(0,2,3)'
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1 # each trial learns from all before it; raise it with +sweep=[optuna,slurm]
    sampler:
      seed: 0 # a rerun asks for the same trials, and skips those that have finished
    params:
      optim.lr: tag(log, interval(3e-4, 1e-2))
      optim.backbone_share: interval(0.1, 1.0)
      loss.box_weight: interval(1.0, 4.0)
