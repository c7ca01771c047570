# @package _global_
# YOLOv3 on Pascal VOC: Darknet-53 at 416, trained on 2007+2012 trainval. Made for GPUs.
#   detector train +experiment=voc data.root=VOCdevkit
#   detector evaluate weights=runs/train-1/best.ckpt data.root=VOCdevkit split=test
defaults:
  - override /model: yolov3

size: 416
epochs: 150
batch_size: 32
freeze: 0
data:
  download: voc
  train_split: trainval
  val_share: 0.05
  scales: [0.77, 1.46] # 320 to 608
  grow_from: 1.0
  calm_share: 0.1
  rectangular: false
augment:
  zoom_out: {p: 0.5}
  crop: {p: 1.0}
  mosaic: {p: 0.0}
  mixup: {p: 0.5}
optim:
  muon: false
  lr: 1e-3
  backbone_share: 0.3
  warmup_steps: 500
