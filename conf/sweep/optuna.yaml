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
    n_jobs: 1 # trials at once; with 1, each learns from all earlier ones. Raise it with +sweep=[optuna,slurm]
    sampler:
      seed: 0 # a rerun asks for the same trials, and skips those that have finished
    params:
      optim.lr: tag(log, interval(1e-3, 3e-2))
      optim.backbone_share: tag(log, interval(0.01, 0.3))
      loss.box_weight: interval(2.0, 10.0)
