# Any other argument of Lightning's Trainer can be set as trainer.NAME too.
accelerator: auto # CUDA, else Apple's MPS, else the CPU
devices: auto # every visible GPU
num_nodes: 1
precision: auto # bf16-mixed where it is native, 16-mixed on older GPUs, else 32-true
log_every_n_steps: 20
