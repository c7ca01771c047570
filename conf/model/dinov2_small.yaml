defaults: [resnet18, _self_]

backbone: vit_small_patch14_dinov2.lvd142m
size: 288
width: 48
scale_x_y: 5.0
