defaults: [weights, _self_]

runtime: auto # torch, openvino or onnxruntime
device: null # cpu, cuda, cuda:1 or mps. null: the best there is
precision: auto # fp32, bf16 or fp16
