"""CVAT's own XML, "for images" and "for video": one file for many images, with shapes in pixels."""

import math
import re
from collections.abc import Iterator
from functools import partial
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detector.datasets.formats.base import Format
from detector.datasets.labels import (
    UNREADABLE,
    Corners,
    ImageLabels,
    Labelling,
    Shape,
    class_name,
    declared_size,
    ellipse_extent,
    extent,
    flag,
    number,
    rotated_extent,
)
from detector.datasets.layout.files import MAX_SET_BYTES, checked_size, folder_of, head_of, is_inside, stem_of
from detector.datasets.layout.names import mentioned_split
from detector.datasets.layout.per_set import FileKind, SetFile, read_set_files
from detector.datasets.layout.request import Request
from detector.datasets.problems import Problems
from detector.errors import UserError

HEAD_BYTES = 1 << 16
# Only XML's declaration and comments stand before the root element, so the file cannot declare entities.
PLAIN_START = re.compile(rb"[^<]*(?><\?.*?\?>\s*|<!--.*?-->\s*)*<annotations[\s>]", re.DOTALL)
WITHOUT_AREA = ("points", "polyline", "skeleton")
FRAME = re.compile(r"frame_\d{6,}")  # the stem that CVAT gives a video's frame


def is_cvat(path: str) -> bool:
    head = head_of(path, HEAD_BYTES)
    return bool(re.search(rb"<annotations[\s>]", head[:2048]) and re.search(rb"<(meta|image|track)[\s>]", head))


FILES = FileKind(".xml", is_cvat)


def read(request: Request) -> Labelling:
    files = FILES.all_in(request.tree)
    return read_set_files(request, "CVAT", files, partial(_read_file, request=request))


def _read_file(path: str, request: Request) -> SetFile:
    classes: dict[str, int | str | None] = {}
    images: list[ImageLabels] = []
    frames: dict[str, ImageLabels] = {}
    for element in _top_elements(path):
        if element.tag == "meta":
            classes |= dict.fromkeys(_declared_classes(element))
        elif element.tag == "image":
            images.append(_read_image(element, path, request.problems))
        elif element.tag == "track":
            _read_track(element, frames, path, request.problems)
    if frames:  # the file does not list the frames in which no track is visible
        stems = {stem_of(image) for image in request.tree.images if is_inside(image, folder_of(path))}
        listed = {name.rpartition("/")[2] for name in frames}
        frames |= {stem: ImageLabels(stem, path) for stem in stems - listed if FRAME.fullmatch(stem)}
    return SetFile(path, images + [frames[name] for name in sorted(frames)], classes)


def _top_elements(path: str) -> Iterator[Element]:
    """Yield each child of the root and then forget it, so that a large file takes little memory."""
    checked_size(path, MAX_SET_BYTES)
    if not PLAIN_START.match(head_of(path, HEAD_BYTES)):
        raise UserError(f"{path} is not CVAT's XML, or declares a document type. Export it again.")
    depth = 0
    try:
        with open(path, "rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                if event == "end" and depth == 1:
                    yield element
                    element.clear()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Export or copy it again.") from error


def _declared_classes(meta: Element) -> list[str]:
    """The project's labels, without those that are only for tags, points or lines."""
    labels = [label for label in meta.iter("label") if label.findtext("type") not in ("tag", *WITHOUT_AREA)]
    return [name for label in labels if (name := class_name(label.findtext("name", "")))]


def _entry(name: str, element: Element) -> ImageLabels:
    """A project's export keeps each subset's images in a folder of that name."""
    subset = element.get("subset", "")
    return ImageLabels(f"{subset}/{name}" if subset else name, split=mentioned_split(subset))


def _read_image(element: Element, path: str, problems: Problems) -> ImageLabels:
    labels = _entry(element.get("name", "").strip(), element)
    labels.size = declared_size(element.get("width"), element.get("height"))
    shapes = [_shape(child, child.get("label", ""), labels, path, problems) for child in element]
    if len(element):  # like COCO, CVAT cannot tell an empty image from an unlabelled one
        labels.file = path
    labels.add_shapes(shape for shape in shapes if shape)
    return labels


def _read_track(track: Element, frames: dict[str, ImageLabels], path: str, problems: Problems) -> None:
    """An export holds a track's shape in every frame, the interpolated ones included."""
    for child in track:
        frame = child.get("frame", "")
        if frame.isdecimal() and not flag(child.get("outside")):
            entry = _entry(f"frame_{frame.zfill(6)}", track)
            labels = frames.setdefault(entry.image, entry)
            labels.file = path
            if shape := _shape(child, track.get("label", ""), labels, path, problems):
                labels.add_shapes([shape])


def _shape(element: Element, label: str, labels: ImageLabels, path: str, problems: Problems) -> Shape | None:
    if element.tag in ("tag", "attribute"):
        return None
    if element.tag in WITHOUT_AREA:
        problems.add("Shape left out: a point or a line has no box", path, f"({labels.image})")
        return None
    name, corners = class_name(label), _corners(element)
    if not name or not math.isfinite(sum(corners)):
        problems.add("Box skipped: it lacks a label or its coordinates", path, f"({labels.image})")
        return Shape("", UNREADABLE)
    attributes = {attribute.get("name"): attribute.text for attribute in element.iter("attribute")}
    ignore = any(flag(attributes.get(key)) for key in ("difficult", "is_crowd", "iscrowd"))
    group = element.get("group_id", "0")
    return Shape(name, corners, ignore, group if element.tag in ("polygon", "mask") and group != "0" else None)


def _corners(element: Element) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [number(element.get(key)) for key in keys]

    degrees = number(element.get("rotation", 0))
    if element.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated_extent((x1, y1, x2, y2), degrees)
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse_extent((x, y), radius_x, radius_y, degrees)
    if element.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if element.tag == "cuboid":  # the corners of its front and back faces, as in xtl1 and ybr2
        keys = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
        return extent([(number(element.get(f"x{key}")), number(element.get(f"y{key}"))) for key in keys])
    pairs = [point.partition(",") for point in element.get("points", "").split(";") if point]
    return extent([(number(x), number(y)) for x, _, y in pairs])


FORMAT = Format("cvat", "CVAT", FILES.first_in, read, unlabelled="background", opens=FILES.includes)
