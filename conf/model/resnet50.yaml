defaults: [default, _self_]

backbone: resnet50.a1_in1k
width: 256
voting: true
