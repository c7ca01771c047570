# @package _global_
# Pascal VOC on a laptop's CPU in ten minutes; docs/benchmarks.md has the result.
#   detector train +experiment=voc_quick data.root=VOCdevkit
#   detector evaluate +experiment=voc_quick weights=runs/train-1/best.ckpt data.root=VOCdevkit split=test
defaults:
  - override /model: resnet18

minutes: 10
batch_size: 16
freeze: 3
model:
  width: 128
data:
  download: voc
  train_split: trainval
  val_share: 0.03
augment:
  mosaic: {p: 0.0}
optim:
  lr: 8e-3
  backbone_share: 0.02
trainer:
  check_val_every_n_epoch: 4
