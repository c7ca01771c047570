"""Detections as label files, for a person to correct."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from detector.inference.result import Result


def yolo_label(result: Result) -> bytes:
    """A line for each box: its class, then its centre and size as fractions of the picture."""
    near, far = result.boxes[:, :2], result.boxes[:, 2:]
    rows = np.hstack([(near + far) / 2, far - near]) / np.tile(result.size, 2)
    lines = (f"{label} {' '.join(f'{v:.6f}' for v in row)}\n" for label, row in zip(result.labels, rows, strict=True))
    return "".join(lines).encode()


def voc_label(result: Result, picture: Path) -> bytes:
    """VOC's corners are whole pixels, counted from 1, and both inside the box."""
    root = _element("annotation", folder=picture.parent.name, filename=picture.name)
    root.append(_element("size", width=result.size[0], height=result.size[1], depth=3))
    for (x1, y1, x2, y2), name in zip(result.boxes.round().astype(int).tolist(), result.names, strict=True):
        root.append(item := _element("object", name=name, pose="Unspecified", truncated=0, difficult=0))
        item.append(_element("bndbox", xmin=min(x1 + 1, x2), ymin=min(y1 + 1, y2), xmax=x2, ymax=y2))
    indent(root)
    return tostring(root, "utf-8")


def _element(tag: str, /, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element
