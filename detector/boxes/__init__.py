"""Geometry: the IoU family, anchors and priors, decoding, NMS. A box is x1, y1, x2, y2 in continuous pixels."""
