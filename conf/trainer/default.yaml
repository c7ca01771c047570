# Arguments of Lightning's Trainer. Any other can be set as trainer.NAME too.
accelerator: auto # CUDA, else Apple's MPS, else the CPU
devices: auto # as many GPUs as make the run faster; -1 takes all, and a list such as [0,2] names them
num_nodes: 1 # torchrun and srun set this themselves
precision: auto # bf16-mixed where it is native, 16-mixed on older GPUs, else 32-true
sync_batchnorm: null # null: where each of several GPUs sees fewer than 16 images at once
check_val_every_n_epoch: null # null: as often as 3% of the time allows, or every epoch if a callback monitors a score
log_every_n_steps: 20
