defaults: [resnet18, _self_]

backbone: convnext_tiny.in12k_ft_in1k
width: 128
