"""Target assignment: which prior is trained to predict which ground-truth box."""
