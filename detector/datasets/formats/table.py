"""Tables with a row for each box and named columns, as TensorFlow, Roboflow, makesense and Open Images write them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from detector.datasets.formats.base import Format
from detector.datasets.labels import Corners, ImageLabels, Labelling, class_name, declared_size, extent, flag, number
from detector.datasets.layout.files import MAX_SET_BYTES, checked_size, head_of, name_of, not_utf8
from detector.datasets.layout.names import mentioned_split
from detector.datasets.layout.per_set import SetFile, read_set_files
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.errors import UserError

SUFFIXES = (".csv", ".tsv")
MAX_TITLE_ROWS = 20  # rows that may stand above the header
# The headings of each column, in lower case and without punctuation. Where a table has several, the first counts.
HEADINGS = {
    "image": "filename imagename imagefilename imagefile imagepath filepath imgname imgpath image file img path "
    "imageid imgid frame photo picture",
    "class": "classname labelname categoryname class label category classes labels species objectclass objectname "
    "object name type classid labelid categoryid",
    "x1": "xmin x1 left xtl minx bboxxmin bboxx1 bboxx bboxleft",
    "y1": "ymin y1 top ytl miny bboxymin bboxy1 bboxy bboxtop",
    "x2": "xmax x2 right xbr maxx bboxxmax bboxx2",
    "y2": "ymax y2 bottom ybr maxy bboxymax bboxy2",
    **{column: column for column in ("x3", "y3", "x4", "y4")},
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "box_width": "bboxwidth boxwidth bboxw w width",
    "box_height": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth imagew imgw width",
    "image_height": "imageheight imgheight imageh imgh height",
    "ignore": "isgroupof iscrowd difficult",
    "split": "split subset set",
    "score": "score confidence conf reason",
}
BOX_COLUMNS = (
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),  # the corners of a turned box
    ("x1", "y1", "x2", "y2"),
    ("x1", "y1", "box_width", "box_height"),
    ("centre_x", "centre_y", "box_width", "box_height"),
)
AMBIGUOUS_HEADINGS = {"bbox", "box", "boxes", "bboxes", "x"}
COUNTED_FROM_0 = {f"{axis}{n}": f"{axis}{n + 1}" for axis in "xy" for n in range(4)}
DECIMAL_COMMA = re.compile(r"[+-]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d{3}|\d+,\d+[eE][+-]?\d+)")
THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}


@dataclass(frozen=True)
class Header:
    """Where a table's header is and what it says.

    Attributes:
        delimiter: the character between cells.
        row: how many rows stand above the header.
        headings: each column's heading, in lower case and without punctuation.
        columns: the position of each column in `HEADINGS` that the table has.
        box: the columns that give a box, or None if the headings do not say how the box is written.
    """

    delimiter: str
    row: int
    headings: list[str]
    columns: dict[str, int]
    box: tuple[str, ...] | None


def find_header(path: str) -> Header | None:
    """The first row that names a column of images and something that looks like a box."""
    lines = head_of(path, 1 << 14).decode(errors="replace").splitlines()
    for delimiter in ",;\t|":
        for row, cells in enumerate(islice(csv.reader(lines, delimiter=delimiter), MAX_TITLE_ROWS + 1)):
            headings = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
            if "x0" in headings:
                headings = [COUNTED_FROM_0.get(heading, heading) for heading in headings]
            columns = _columns(headings)
            box = next((box for box in BOX_COLUMNS if columns.keys() >= set(box)), None)
            if "image" in columns and (box or AMBIGUOUS_HEADINGS & set(headings)):
                return Header(delimiter, row, headings, columns, box)
    return None


def _columns(headings: list[str]) -> dict[str, int]:
    columns = {}
    for column, spellings in HEADINGS.items():
        if found := [spelling for spelling in spellings.split() if spelling in headings]:
            columns[column] = headings.index(found[0])
    if "image" not in columns and "name" in headings:
        return _columns(["image" if heading == "name" else heading for heading in headings])
    # Plain `width` and `height` are the image's beside four corners, and otherwise the box's.
    if "x2" not in columns and columns.get("image_width") == columns.get("box_width"):
        columns = {column: at for column, at in columns.items() if column not in ("image_width", "image_height")}
    return columns


def opens(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and find_header(path) is not None


def find(tree: Tree) -> str | None:
    return next((path for path in tree.set_files(*SUFFIXES) if _holds_labels(path)), None)


def find_trace(tree: Tree) -> str | None:
    """A table of a model's results, or one whose boxes cannot be understood."""
    return next(filter(opens, tree.files(*SUFFIXES)), None)


def _holds_labels(path: str) -> bool:
    header = find_header(path)
    if header is None or header.box is None:
        return False
    return "score" not in header.columns or "isgroupof" in header.headings  # Open Images has a Confidence column


def read(request: Request) -> Labelling:
    tables = request.tree.files(*SUFFIXES)
    files = list(filter(_holds_labels, tables)) or list(filter(opens, tables))
    for path in sorted(set(tables).difference(files)):
        if (header := find_header(path)) and header.box is None:
            request.problems.add("Table passed over: its columns do not say how a box is written", path)
    parse = partial(_read_file, display_names=_open_images_names(tables), request=request)
    return read_set_files(request, "CSV", files, parse, lists_every_image=False)


def _open_images_names(tables: list[str]) -> dict[str, str]:
    """Open Images writes classes as ids such as /m/01yrx, and their names in a table of its own."""
    files = [path for path in tables if re.search(r"class.descriptions|^classes\.csv", name_of(path))]
    rows = (cells for path in files for _, cells in _rows(path, ","))
    return {cells[0]: class_name(cells[1]) for cells in rows if len(cells) > 1 and cells[0].startswith("/")}


def _read_file(path: str, display_names: dict[str, str], request: Request) -> SetFile:
    header = _checked_header(path)
    columns, box = header.columns, header.box or ()
    decimal_mark = cache(lambda: _decimal_mark(path, header))  # a table of whole numbers never needs it

    def to_number(text: str, line: int) -> float:
        return number(text) if text.isdecimal() or not text else _number(text, line, decimal_mark(), path)

    images: dict[str, ImageLabels] = {}
    for line, row in _records(path, header):
        image, name = row["image"], class_name(row.get("class", "object"))
        texts = [row[column] for column in box]
        if not image:
            if any(texts):
                request.problems.add("Box skipped: its row names no image", path, f"line {line}")
            continue
        if image not in images:
            size = [to_number(row.get(column, ""), line) for column in ("image_width", "image_height")]
            images[image] = ImageLabels(image, path, declared_size(*size), split=mentioned_split(row.get("split", "")))
        if not any(texts) and not (name and "class" in columns):  # an image with no objects
            continue
        values = [to_number(text, line) for text in texts]
        if not name or not math.isfinite(sum(values)):
            request.problems.add("Box skipped: its row lacks a class or four numbers", path, f"line {line}")
            images[image].add_unreadable()
        else:
            images[image].add(display_names.get(name, name), _corners(values, box), flag(row.get("ignore")))
    # No table of pixels has nearly all of its boxes inside the first pixel.
    with_boxes = [labels for labels in images.values() if any(labels.names)]
    tiny = [labels for labels in with_boxes if not any(abs(value) > 1.5 for value in labels.corners)]
    for labels in images.values():
        labels.fractions = len(tiny) > len(with_boxes) / 2
    return SetFile(path, list(images.values()))


def _checked_header(path: str) -> Header:
    checked_size(path, MAX_SET_BYTES)
    header = find_header(path)
    if header is None or header.box is None:
        raise UserError(
            f"{path} does not say how its boxes are written. Give it the columns filename, class, and one of: "
            "xmin, ymin, xmax, ymax; xmin, ymin, width, height; x_center, y_center, width, height."
        )
    used = [header.headings[at] for at in header.columns.values()]
    if repeated := [heading for heading in used if header.headings.count(heading) > 1]:
        raise UserError(f"{path} has several columns called {repeated[0]}. Remove or rename all but one.")
    known = {heading for spellings in HEADINGS.values() for heading in spellings.split()}
    if "class" not in header.columns and (others := [h for h in header.headings if h and h not in known]):
        raise UserError(f"{path} has no column called class. If {others[0]} holds the classes, rename it; or add one.")
    return header


def _rows(path: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield reader.line_num, cells
        except UnicodeDecodeError as error:
            raise not_utf8(path) from error
        except csv.Error as error:
            raise UserError(f"{path} is damaged at line {reader.line_num}: {error}.") from error


def _records(path: str, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the known columns of each row beneath the header."""
    width, first_cells = len(header.headings), None
    for line, cells in islice(_rows(path, header.delimiter), header.row, None):
        first_cells = first_cells or cells
        if cells == first_cells:  # the header, which tables that were pasted together repeat
            continue
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(f"{path} line {line} has more cells than the header. Put quotes around values with commas.")
        cells += [""] * (width - len(cells))
        yield line, {column: cells[at].strip() for column, at in header.columns.items()}


def _decimal_mark(path: str, header: Header) -> str | None:
    """The mark that the table's coordinates show to be its decimal one, or None if none does."""
    for _, row in _records(path, header):
        for text in (row[column] for column in header.box or ()):
            if "," in text and "." in text:
                return max(",.", key=text.rfind)
            if DECIMAL_COMMA.fullmatch(text):
                return ","
            if "." in text and (header.delimiter == "," or not THOUSANDS["."].fullmatch(text)):
                return "."
    return None


def _number(text: str, line: int, decimal_mark: str | None, path: str) -> float:
    """A cell as a number, or NaN. Spreadsheets may write decimal commas, and marks between thousands."""
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    if decimal_mark is None:
        if THOUSANDS[","].fullmatch(text) or THOUSANDS["."].fullmatch(text):
            raise UserError(
                f"{path} line {line} has {text}, where the mark could be decimal or separate thousands. "
                "Save the numbers without thousands separators, or with another count of decimals."
            )
        return number(text)
    thousands_mark = "," if decimal_mark == "." else "."
    whole, mark, decimals = text.partition(decimal_mark)
    if THOUSANDS[thousands_mark].fullmatch(whole):
        text = whole.replace(thousands_mark, "") + mark + decimals
    return number(text.replace(decimal_mark, "."))


def _corners(values: list[float], box: tuple[str, ...]) -> Corners:
    if box[2] == "x2":
        return extent(list(zip(values[::2], values[1::2], strict=True)))
    x, y, width, height = values
    if box[0] == "centre_x":
        x, y = x - width / 2, y - height / 2
    return x, y, x + width, y + height


FORMAT = Format("csv", "CSV", find, read, unlabelled="skip", opens=opens, find_trace=find_trace)
