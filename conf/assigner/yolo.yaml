# The label encoder, with one positive per box as in the paper.
_target_: detector.assign.encoder.LabelEncoder
extra_iou: null
