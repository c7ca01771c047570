defaults:
  - loading
  - _self_

source: null # a picture, video, folder, glob, camera number or stream address
out: null # a new folder for the results. null: the next free runs/predict-N
conf: null # the lowest score to report. null: the model's own
nms_iou: 0.45 # of two boxes of one class that overlap more, only the better is kept
max_det: 1000 # the most boxes for a picture, or for each of its tiles
multi_label: null # whether one box may have several classes. null: only if conf is below 0.05
classes: null # report only these, as in [dog,cat]. null: all of the model's
track: false # give each object in a video an id, and count it once
every: 1 # read only one frame in so many from each video
pictures: null # whether to write annotated pictures and videos. null: yes, unless labels is set
labels: null # yolo, voc, coco or labelme: make out a data set of the untouched pictures and their predicted boxes
