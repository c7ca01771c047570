defaults:
  - loading
  - _self_

source: null # a picture, video, folder, glob, camera number or stream address
out: null # a new folder. null: the next free runs/predict-N
conf: null # the lowest score to report. null: the model's own
nms_iou: 0.45 # of two boxes of one class that overlap more, only the better is kept
max_det: 1000 # the most boxes for a picture, or for each of its tiles
multi_label: null # may one box have several classes? null: only if conf is below 0.05
pictures: true # write annotated pictures and videos
labels: null # yolo or voc: also write label files
