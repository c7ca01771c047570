defaults: [default, _self_]

backbone: tiny
