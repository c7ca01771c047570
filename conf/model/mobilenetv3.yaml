defaults: [resnet18, _self_]

backbone: mobilenetv3_large_100.ra_in1k
