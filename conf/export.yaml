defaults:
  - weights
  - data: source
  - _self_

format: null # onnx, openvino, ncnn, litert or darknet. null: the one that out names, or else onnx
out: null # a .onnx, .xml, .param, .tflite or .weights file, or a new folder. null: the next free runs/export-N
shape: null # [height,width] fixes the input to one picture of that shape. null: any shape, where the format allows
fp16: false # store the weights of an ONNX, OpenVINO or ncnn model in half precision
int8: false # quantise an ONNX or OpenVINO model, calibrated on the pictures of source or data.root
source: null # pictures like those that the model will see, for int8 and for the check
nms: false # add NMS to an ONNX graph, with the three keys below
conf: null # the lowest score to keep. null: the model's own
nms_iou: 0.45 # of two boxes of one class that overlap by more than this IoU, only the better is kept
max_det: 1000 # the most boxes for one picture
