weights: null # a checkpoint, a run's folder, an export, Darknet .weights, or a published model such as yolov4-tiny
cfg: null # Darknet's .cfg, if it does not lie beside the weights
names: null # Darknet's .names file, if it does not lie beside the weights
size: null # the input's long side in pixels (416), or [height,width]. null: the model's own
letterbox: null # true keeps the aspect ratio and pads, false stretches. null: the model's own
tile: null # cut pictures into squares of this many pixels first; 0 for none. null: the model's own
