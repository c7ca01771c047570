tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: ${out}
  name: tensorboard
  version: ""
  default_hp_metric: false
