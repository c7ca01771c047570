# Positives are chosen by their IoU with the boxes, as in RetinaNet. The ignore mask still decides what is background.
# docs/method.md explains each key.
_target_: detector.assign.max_iou.MaxIoUAssigner
pos_iou_thr: 0.5
min_pos_iou: 0.0
match_low_quality: true
gt_max_assign_all: true
conflicts: by_iou # or last_wins
