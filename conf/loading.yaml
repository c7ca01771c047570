defaults: [weights, _self_]

runtime: auto # the library that runs the network: torch, openvino or onnxruntime. auto: the fastest for the file
device: null # cpu, cuda, cuda:1 or mps. null: the best there is
precision: auto # fp32, bf16 or fp16. auto: the fastest that the hardware has
