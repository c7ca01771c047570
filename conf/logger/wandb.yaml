# Needs the wandb extra.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  project: detector
  save_dir: ${out}
