_target_: detector.loss.YoloLoss # or a class of your own; the keys below are its arguments
box: ciou # diou, giou, iou, or mse for the paper's terms
box_weight: null # null: 10 where the anchors share their classes, as behind a ViT, and else 5
objectness_weight: 2.5
class_weight: null # null: 0.25 behind a ViT, 2 where other anchors share their classes, and else 1
objectness_target: iou # a positive's own IoU with its box, or `one` as in the paper
aligned: null # among the positives of a box, favour those that already predict it well. null: where anchors share classes
ignore_iou: 0.7 # predictions that overlap a box this much are not background; null turns the mask off
label_smoothing: 0.0
focal_gamma: 0.0 # 1 to 2 weighs easy examples down, for unbalanced classes
