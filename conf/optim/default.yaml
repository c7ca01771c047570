lr: null # the peak learning rate of the neck and heads. null: 1.2e-2 at model.width=64, less if wider, 2e-3 with weights=
backbone_share: null # the backbone's learning rate, as a fraction of that. null: 0.05 if pretrained (a ViT: 0.012), else 0.2
layer_decay: 0.8 # in a ViT, each block learns at this fraction of the next one's learning rate
thaw_steps: null # the backbone starts to train after this many steps. null: 400 if it is pretrained, else 0
thaw_share: 0.35 # or after this fraction of the run, if that comes sooner
warmup_steps: 10
decay_share: 0.6 # over this final fraction of the run, the learning rate falls linearly to 1% of its peak
weight_decay: 0.05
muon: true # train the neck's convolutions with Muon; false uses AdamW for everything
ema_share: 0.02 # the saved weights are an average over about this fraction of the steps; 0 saves the last step's
