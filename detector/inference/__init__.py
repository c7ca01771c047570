"""Running a trained model: the Detector, its runtimes, sources, export and drawing."""
