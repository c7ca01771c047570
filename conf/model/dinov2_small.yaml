defaults: [resnet18, _self_]

backbone: vit_small_patch14_dinov2.lvd142m
size: 256
width: 128
