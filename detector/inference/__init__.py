"""Running a trained model: the Detector, its runtimes, sources, export and drawing."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime calls home too, unless told before its import
