"""Choosing the images to train, validate and evaluate on, and remembering the choice in a run's folder."""

from detector.datasets.splits.choosing import named_split, training_splits
from detector.datasets.splits.classes import labels_by_name, with_classes
from detector.datasets.splits.recording import record_splits, recorded_splits

__all__ = ["labels_by_name", "named_split", "record_splits", "recorded_splits", "training_splits", "with_classes"]
