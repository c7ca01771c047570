# @package _global_
# YOLOv3 on COCO 2017, with the recipe of voc.yaml. Made for GPUs. Results keep COCO's image and category ids.
#   detector train +experiment=coco data.root=coco
#   detector evaluate weights=runs/train-1/best.ckpt data.root=coco split=val
defaults: [voc, _self_]

epochs: 120
batch_size: 64
data:
  download: null
  train_split: train
