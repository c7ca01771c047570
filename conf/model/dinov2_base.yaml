defaults: [dinov2_small, _self_]

backbone: vit_base_patch14_dinov2.lvd142m
size: 416
width: 128
