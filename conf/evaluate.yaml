defaults:
  - data: source
  - loading
  - _self_

detections: null # in place of weights: a COCO results file, or a folder of VOC comp4_det_* files
split: null # train, val, trainval or test. null: test where the set has one, else val
out: null # default: a new folder under runs/
conf: 0.001 # low, since average precision needs the whole precision-recall curve
nms_iou: 0.45
max_det: null # for each image. null: 300, or more where pictures are dense
trainer:
  accelerator: auto
  devices: auto
  num_nodes: 1
