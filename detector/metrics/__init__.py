"""Average precision by the rules of COCO and VOC, its uncertainty, and the errors behind it."""
