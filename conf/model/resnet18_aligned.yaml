# ResNet-18 with more positives for each box, and shared class logits. The loss's defaults then align the positives.
defaults: [resnet18, _self_]

shared_classes: true
scale_x_y: 3.0
