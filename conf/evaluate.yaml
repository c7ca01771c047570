defaults:
  - data: source
  - loading
  - _self_

detections: null # in place of weights: a COCO results file, a predictions.json, or a folder of VOC comp4_det_* files
split: null # train, val, trainval or test. null: test where the set has one, else val
out: null # null: a new folder under runs/
# For these three, null is what validation uses during training.
conf: null # the lowest score that counts towards AP
nms_iou: null # of two boxes of one class that overlap by more, only the better is kept
max_det: null # the most boxes for an image
trainer: # these mean what they do in Lightning
  accelerator: auto
  devices: auto
  num_nodes: 1
