"""Box geometry: IoU and its variants, anchors and priors, decoding, NMS and box voting.

A box is x1, y1, x2, y2 (xyxy) in continuous pixels, so its width is x2 - x1.
"""
