"""From pictures to detections, on any runtime."""
