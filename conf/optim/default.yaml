lr: 2e-3
backbone_share: 0.3 # of the rate, for a pretrained backbone
weight_decay: 0.05
warmup_steps: 20
decay_share: 0.6 # the last part of the run, over which the rate falls to nothing
ema_share: 0.02 # the saved weights average about this last part of the steps; 0 saves the last step's
muon: none
muon_scale: 1.0
momentum: 0.9
