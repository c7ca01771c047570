# Chooses the model to suit the data, the hardware and the time allowed; docs/training.md has the rules.
# Keys that are null take their values from the model that is chosen.
defaults: [resnet18, _self_]

backbone: auto
size: null
width: null
scale_x_y: null
shared_classes: null
