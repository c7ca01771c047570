defaults:
  - data: source
  - augment: default
  - _self_

out: null # default: a new folder under runs/
size: 320 # the input size to judge boxes by: the long side, or [height,width]
pictures: 16 # samples on each sheet; 0 draws none
