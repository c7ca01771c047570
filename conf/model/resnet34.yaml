defaults: [resnet18, _self_]

backbone: resnet34.a1_in1k
