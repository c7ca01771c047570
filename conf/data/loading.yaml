multi_scale: true # false trains at `size` alone
scales: [1.0, 1.0] # each batch's size is drawn from this range, as multiples of `size`
grow_from: 0.6 # sizes start at this share, where steps are cheap, and grow until the calm part
calm_share: 0.2 # the last part of a run, at `size` and without heavy augmentation
rectangular: true # the input has the shape of most images, instead of being padded to a square
workers: null # loader processes for each device. null: what the cores allow
cache_gb: 4 # of decoded images, for each device
