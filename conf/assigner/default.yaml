# YOLOv3's label encoder, with extra positives. Besides its best-fitting anchor, a box gets every free anchor in the
# three nearest cells whose shape has an IoU above extra_iou with its own.
_target_: detector.assign.encoder.LabelEncoder
extra_iou: 0.2
