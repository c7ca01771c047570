weights: null # a checkpoint, a .onnx or .xml export, or Darknet .weights
cfg: null # Darknet's .cfg, if it does not lie beside the weights
names: null # Darknet's .names, likewise
size: null # the long side (416) or [height,width]. null: the model's own
letterbox: null # true keeps the aspect ratio, false stretches. null: the model's own
tile: null # cut pictures into squares of this many pixels first; 0 for none. null: the model's own
