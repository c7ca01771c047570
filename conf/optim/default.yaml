lr: null # of the neck and heads. null: 1.2e-2 at model.width=64, less for wider necks, and 2e-3 from weights=
backbone_share: null # of that rate. null: 0.05 for a pretrained backbone, else 0.2
thaw_steps: null # the backbone waits this long for the neck. null: 400 if it is pretrained, else 0
thaw_share: 0.35 # or for this share of the run, if that is sooner
warmup_steps: 10
decay_share: 0.6 # the last part of the run, over which the rate falls to nothing
weight_decay: 0.05
muon: true # orthogonal updates for the neck's convolutions; false uses AdamW for everything
ema_share: 0.02 # the saved weights average about this last part of the steps; 0 saves the last step's
