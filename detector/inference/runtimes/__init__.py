"""What runs the network: PyTorch, OpenVINO or ONNX Runtime. Each is imported only when it is used."""
