"""Sets whose label files each cover many images: COCO."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from detector.console import say
from detector.datasets.discovery import Labelling, Members, Select, no_labels, split_by_folder, with_given
from detector.datasets.formats import coco
from detector.datasets.formats.sheet import Sheet
from detector.datasets.matching import Matcher, Reference, only_image
from detector.datasets.problems import Problems
from detector.datasets.source import DataSource
from detector.datasets.tree import SPLIT_ORDER, Tree, folder_of, name_of, split_named, stem_of
from detector.errors import UserError


def read_coco(tree: Tree, given: Members, source: DataSource, select: Select, problems: Problems) -> Labelling:
    chosen = {split: _files_at(path, split, tree) for split, [path] in given.items()}
    found = {split: files for split, files in _find_files(tree, source, chosen).items() if split not in chosen}
    files = found | chosen
    if not files:
        raise no_labels(tree, "COCO")
    order = [split for split in (*SPLIT_ORDER, "") if split in files]
    documents = {path: coco.read_file(path, problems) for split in order for path in files[split]}
    _locate_images(documents, tree, problems)
    sheets = {split: _joined(split, [documents[path] for path in files[split]]) for split in order}
    if unsplit := sheets.pop("", None):
        groups = split_by_folder(unsplit, tree)
        sheets = {split: {image: unsplit[image] for image in images} for split, images in groups.items()} | sheets
    members = with_given(
        {split: list(sheets[split]) for split in sheets if split not in given},
        {split: list(sheets[split]) for split in given},
    )
    splits = {split: [sheets[split][image] for image in members[split]] for split in select(members)}
    return Labelling(members, splits, *_classes(documents.values()))


def _classes(documents: Iterable[coco.CocoFile]) -> tuple[list[str], dict[str, int]]:
    """The classes of all files, matched by name, and their ids unless the files' numberings clash."""
    ids: dict[str, int | str] = {}
    for document in documents:
        for id_, name in sorted(document.categories.items(), key=lambda item: (isinstance(item[0], str), item[0])):
            ids.setdefault(name, id_)
    clash = len({*ids.values()}) < len(ids)
    return list(ids), {name: id_ for name, id_ in ids.items() if isinstance(id_, int) and not clash}


def _files_at(path: str, split: str, tree: Tree) -> list[str]:
    inside = [file for file in tree.files(".json") if file.startswith(os.path.join(path, "")) and coco.is_coco(file)]
    if not inside and not path.lower().endswith(".json"):
        raise UserError(f"For a COCO set, data.{split} is the split's JSON file, and {path} holds none.")
    return inside or [path]


def _find_files(tree: Tree, source: DataSource, chosen: Members) -> Members:
    """Each split's files. Those that name no split are under ""."""
    if source.root is None:
        return {}
    if source.root.is_file():
        paths = [os.path.abspath(source.root)]
    else:
        paths = [path for path in tree.files(".json") if not any(path in files for files in chosen.values())]
        paths = list(filter(coco.is_coco, paths))
        paths = [path for path in paths if not name_of(path).startswith("person_keypoints")] or paths
    files = defaultdict(list)
    for path in paths:
        files[split_named(stem_of(path)) or tree.split_of(folder_of(path)) or ""].append(path)
    if "" in files and {*files, *chosen} & {"train", "trainval"}:
        say(f"Passed over {', '.join(map(name_of, files.pop('')))}: the set has its own training split.")
    return files


def _locate_images(documents: dict[str, coco.CocoFile], tree: Tree, problems: Problems) -> None:
    """Replace each sheet's written name with its image's path, or with "" if there is none."""
    references = []
    for path, document in documents.items():
        folder, split = folder_of(path), split_named(stem_of(path)) or ""
        named = [os.path.join(base, name) for base in (folder, tree.root) for name in (stem_of(path), split) if name]
        bases = tuple(dict.fromkeys([*named, folder, tree.root]))
        references += [Reference(sheet.image, bases) for sheet in document.sheets]
    found = iter(Matcher(tree).match(references))
    for path, document in documents.items():
        matches = list(islice(found, len(document.sheets)))
        pairs = {
            (image, sheet.image) for sheet, images in zip(document.sheets, matches, strict=True) for image in images
        }
        claims = Counter(image for image, _ in pairs)
        for sheet, images, full_path in zip(document.sheets, matches, document.full_paths, strict=True):
            absolute = (name for name in (sheet.image, full_path) if name and os.path.isabs(name))
            images = images or list(filter(os.path.isfile, absolute))[:1]
            if len(images) == 1 and claims[images[0]] > 1:
                problems.add("Entry skipped: another one leads to the same image", path, f"({sheet.image})")
                sheet.image = ""
            else:
                sheet.image = only_image(images, problems, path, f"({sheet.image})") or ""
            if not sheet.names:
                sheet.file = ""  # COCO cannot tell an empty image from one that nobody has labelled yet


def _joined(split: str, documents: list[coco.CocoFile]) -> dict[str, Sheet]:
    sheets: dict[str, Sheet] = {}
    owners: dict[str, coco.CocoFile] = {}
    for document in documents:
        for sheet in (sheet for sheet in document.sheets if sheet.image):
            if (owner := owners.setdefault(sheet.image, document)) is not document:
                way_out = f"Choose with data.{split or 'train'}=FILE."
                raise UserError(f"{owner.path} and {document.path} both label {name_of(sheet.image)}. {way_out}")
            if (first := sheets.setdefault(sheet.image, sheet)) is not sheet:  # listed twice, as merged files have it
                first.file = first.file or sheet.file
                for at, name in enumerate(sheet.names):
                    first.add(name, sheet.corners[4 * at : 4 * at + 4], bool(sheet.ignore[at]))
    return sheets
