"""Running a trained model: the `Detector`, its sources, its runtimes, and pre- and post-processing."""
