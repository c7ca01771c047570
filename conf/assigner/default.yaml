# The label encoder. Beside its reserved slot, a box gets every free anchor that fits it this well, in 3 cells.
_target_: detector.assign.encoder.LabelEncoder
extra_iou: 0.2
