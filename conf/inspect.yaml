defaults:
  - data: source
  - augment: default
  - _self_

out: null # default: a new folder under runs/
labels: null # yolo, voc, coco or labelme: make out a copy of the set in this format
size: 320 # the input size to judge boxes by: the long side, or [height,width]
pictures: 16 # samples on each contact sheet; 0 draws none
