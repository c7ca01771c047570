defaults: [default, _self_]

backbone: resnet18.tv_in1k
size: 320
width: 64
taper: false
depth: 3
voting: true
