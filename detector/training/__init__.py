"""Training with Lightning: `DetectorModule`, `DetectionDataModule`, the optimiser, the schedules and the callbacks."""
