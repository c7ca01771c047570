defaults: [default, _self_]

spp: true
