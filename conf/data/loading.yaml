multi_scale: true # false trains at `size` alone
scales: [1.0, 1.0] # each batch's size is drawn from this range, as multiples of `size`
grow_from: 0.6 # sizes start at this fraction, where steps are cheap, and grow until the final phase
calm_share: 0.2 # the final phase, as a fraction of the run. It trains at `size`, without the heavy augmentations
rectangular: true # give the input the shape of most images, instead of padding it to a square
repeats: null # the steps for each new batch; the others repeat a recent one. null: 4 behind a frozen ViT on a CPU, else 1
warp: 0.3 # on a CPU, zoom a frozen ViT's features in a repeated batch by up to this, in log scale; 0 leaves them
micro_batches: null # split each device's batch into this many passes, to save memory. null: as few as fit
workers: null # loader processes for each device. null: what the cores allow
cache_gb: null # the most memory for decoded images, for each device. null: 4 on a GPU, and 1 on a CPU, or 0.5 with repeats
