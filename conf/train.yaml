defaults:
  - data: [source, loading]
  - model: auto
  - assigner: default
  - augment: default
  - loss: default
  - optim: default
  - trainer: default
  - callbacks: default
  - logger: [csv, tensorboard]
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: null # default: a new folder under runs/
resume: null # a run's folder: continue from its last.ckpt, with its own config
epochs: null # with neither this nor minutes, the length suits the size of the data
minutes: null # the time for training, including validation
batch_size: null # the total over all devices. null: from 4 to 32 by the data and the time, and more on several GPUs
size: null # the long side (416) or [height,width]. null: the model's own, or with model=auto what suits the boxes
letterbox: null # true keeps the aspect ratio, false stretches. null: the model's own
tile: null # cut pictures into squares of this many pixels before any resizing. null: model=auto may choose; 0: never
weights: null # a checkpoint or Darknet .weights to fine-tune, in place of model.*
cfg: null # Darknet's .cfg, if it does not lie beside the weights
names: null # Darknet's .names, likewise
teacher: null # a larger model (a run, a checkpoint or an export) that labels photos for this one to learn from
unlabelled: null # those photos: a folder, a list of them, or [a,b]. null: the images that data.unlabelled skips
freeze: null # backbone stages left as they are, from 0 to 5 (all). null: 2 if pretrained, and for a ViT 5, or 0 on a GPU
seed: 0
compile: null # torch.compile. null: for long runs of a Darknet network on a GPU
cuda_graphs: true # on an NVIDIA GPU, replay each step as a CUDA graph
int8_vit: true # while a CPU trains, run a frozen ViT in int8
save_minutes: 3 # the longest time between two last.ckpt

hydra:
  output_subdir: null
  sweep:
    dir: ${out}/.hydra
    subdir: ${hydra.job.num}
