"""Teaching a small model with a large one, which labels photos for it before training starts."""

from detector.teaching.labelling import label_photos, teach
from detector.teaching.labels import TeacherLabels

__all__ = ["TeacherLabels", "label_photos", "teach"]
