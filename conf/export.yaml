defaults:
  - weights
  - data: source
  - _self_

format: null # onnx, openvino or darknet. null: the one that out names, or else onnx
out: null # a .onnx, .xml or .weights file, or a new folder. null: the next free runs/export-N
int8: false # quantise an OpenVINO model, calibrated on the pictures of source or data.root
source: null # pictures like those that the model will see, for int8 and for the check
nms: false # add NMS to an ONNX graph, with the three keys below
conf: null # null: the model's own
nms_iou: 0.45
max_det: 1000
