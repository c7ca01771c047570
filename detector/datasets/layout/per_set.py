"""Reading a set whose label files each cover many images, whatever the format of those files."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from detector.datasets.labels import ImageLabels, Labelling, classes_in
from detector.datasets.layout.files import folder_of, is_inside, name_of, stem_of
from detector.datasets.layout.matching import Matcher, Reference, only_image
from detector.datasets.layout.members import PathsBySplit, split_by_folder, with_given
from detector.datasets.layout.names import SPLIT_ORDER, ends_with_split, mentioned_split, named_splits
from detector.datasets.layout.request import Request
from detector.datasets.layout.tree import Tree
from detector.errors import UserError

UNSPLIT = ""  # stands for the split of a file that names none
LabelsByImage = dict[str, ImageLabels]


@dataclass(frozen=True)
class FileKind:
    """The label files of a format: those with `suffix` whose content `recognises` accepts."""

    suffix: str
    recognises: Callable[[str], bool]

    def includes(self, path: str) -> bool:
        return path.lower().endswith(self.suffix) and self.recognises(path)

    def first_in(self, tree: Tree) -> str | None:
        return next(filter(self.recognises, tree.set_files(self.suffix)), None)

    def all_in(self, tree: Tree) -> list[str]:
        return list(filter(self.recognises, tree.set_files(self.suffix)))


@dataclass(frozen=True)
class SetFile:
    """What one label file holds.

    Attributes:
        path: the file.
        images: the labels of each entry. Their `image` is the name as the file writes it.
        classes: the classes that the file declares, in order, each with its id if it has one.
        other_paths: for each entry, a second path that is tried if its name leads to no image. May be left empty.
    """

    path: str
    images: list[ImageLabels]
    classes: dict[str, int | str | None] = field(default_factory=dict)
    other_paths: list[str | None] = field(default_factory=list)


def read_set_files(
    request: Request, title: str, found: list[str], parse: Callable[[str], SetFile], *, lists_every_image: bool = True
) -> Labelling:
    """Read label files, find their images and sort those into splits.

    Args:
        request: the set.
        title: the format's name, for messages.
        found: the files of this format in the set's tree.
        parse: reads one file.
        lists_every_image: false for a format that has no entry for an image without objects.
    """
    given = {split: _given_files(split, path, found, title) for split, path in request.given.items()}
    paths = _files_by_split(request, found, given) | given
    if not paths:
        raise request.no_labels(title)
    order = [split for split in (*SPLIT_ORDER, UNSPLIT) if split in paths]
    files = {path: parse(path) for split in order for path in paths[split]}
    _locate_images(list(files.values()), request)
    labels = {split: _merged(split, [files[path] for path in paths[split]]) for split in order}
    for split, images in _sorted_into_splits(labels.pop(UNSPLIT, {}), request).items():
        labels.setdefault(split, images)
    if not lists_every_image and request.source.unlabelled == "background":
        _add_unlisted(labels, request)
    members = with_given(
        {split: list(labels[split]) for split in labels if split not in given},
        {split: list(labels[split]) for split in given},
    )
    splits = {split: [labels[split][image] for image in members[split]] for split in request.needed_splits(members)}
    return Labelling(members, splits, *_classes(files.values()))


def _given_files(split: str, path: str, found: list[str], title: str) -> list[str]:
    if not os.path.isdir(path) and not path.lower().endswith(".txt"):
        return [path]
    if inside := [file for file in found if is_inside(file, path)]:
        return inside
    raise UserError(f"For a {title} set, data.{split} is the split's label file, and {path} holds none.")


def _files_by_split(request: Request, found: list[str], given: PathsBySplit) -> PathsBySplit:
    """The label files of each split that the user did not give."""
    if not request.source.roots:
        return {}
    taken = {path for paths in given.values() for path in paths}
    paths = [request.root_file] if request.root_file else [path for path in found if path not in taken]
    stems = [stem_of(path) for path in paths]
    split_of_stem = named_splits(stems, stems)
    by_split = defaultdict(list)
    for path, stem in zip(paths, stems, strict=True):
        split = mentioned_split(stem) if ends_with_split(stem) else split_of_stem.get(stem)
        by_split[split or request.tree.split_of(folder_of(path)) or UNSPLIT].append(path)
    if UNSPLIT in by_split and {*by_split, *given} & {"train", "trainval"}:
        names = ", ".join(map(name_of, by_split.pop(UNSPLIT)))
        request.problems.notes.append(f"Passed over {names}: the set has its own training split.")
    return {split: paths for split, paths in by_split.items() if split not in given}


def _locate_images(files: list[SetFile], request: Request) -> None:
    """Replace each entry's written name with its image's path, or with "" if there is none."""
    root, references = request.tree.root, []
    for file in files:
        folder, stem = folder_of(file.path), stem_of(file.path)
        subfolders = [name for name in (stem, mentioned_split(stem)) if name]
        named = [os.path.join(base, name) for base in (folder, root) for name in subfolders]
        bases = tuple(dict.fromkeys([*named, folder, root]))
        references += [Reference(labels.image, bases) for labels in file.images]
    matches = iter(Matcher(request.tree).match(references))
    for file in files:
        _settle_entries(file, list(islice(matches, len(file.images))), request)


def _settle_entries(file: SetFile, matches: list[list[str]], request: Request) -> None:
    pairs = {(image, labels.image) for labels, images in zip(file.images, matches, strict=True) for image in images}
    names_per_image = Counter(image for image, _ in pairs)
    other_paths = file.other_paths or [None] * len(matches)
    for labels, images, other_path in zip(file.images, matches, other_paths, strict=True):
        images = images or _outside_the_tree([labels.image, other_path], folder_of(file.path))
        if len(images) == 1 and names_per_image[images[0]] > 1:
            request.problems.add("Entry skipped: another one leads to the same image", file.path, f"({labels.image})")
            labels.image = ""
        else:
            labels.image = only_image(images, request.problems, file.path, f"({labels.image})") or ""


def _outside_the_tree(written: list[str | None], folder: str) -> list[str]:
    """The first path that leads to a file, among those that are absolute or climb out of the label file's folder."""
    paths = [os.path.join(folder, path) for path in written if path and (os.path.isabs(path) or path.startswith(".."))]
    return [os.path.normpath(path) for path in paths if os.path.isfile(path)][:1]


def _merged(split: str, files: list[SetFile]) -> LabelsByImage:
    """The labels of one split's files. An image may be listed twice in one file, but not in two files."""
    merged: LabelsByImage = {}
    owners: dict[str, SetFile] = {}
    for file in files:
        for labels in file.images:
            if not labels.image:
                continue
            if (owner := owners.setdefault(labels.image, file)) is not file:
                raise UserError(
                    f"{owner.path} and {file.path} both label {name_of(labels.image)}. "
                    f"Choose with data.{split or 'train'}=FILE."
                )
            if (first := merged.setdefault(labels.image, labels)) is not labels:
                first.extend(labels)
    return merged


def _sorted_into_splits(unsplit: LabelsByImage, request: Request) -> dict[str, LabelsByImage]:
    """An entry goes to the split that it states, or else to that of its image's folder."""
    unstated = [image for image, labels in unsplit.items() if not labels.split]
    groups = split_by_folder(unstated, request.tree, request.problems)
    for image, labels in unsplit.items():
        if labels.split:
            groups.setdefault(labels.split, []).append(image)
    return {split: {image: unsplit[image] for image in images} for split, images in groups.items()}


def _add_unlisted(labels: dict[str, LabelsByImage], request: Request) -> None:
    """Add each image that no file mentions to the first split that has images in its folder."""
    split_of_folder: dict[str, str] = {}
    for split, images in labels.items():
        for folder in set(map(folder_of, images)):
            split_of_folder.setdefault(folder, split)
    for image in request.tree.images:
        if folder_of(image) in split_of_folder and not any(image in images for images in labels.values()):
            labels[split_of_folder[folder_of(image)]][image] = ImageLabels(image)


def _classes(files: Iterable[SetFile]) -> tuple[list[str], dict[str, int]]:
    """The declared classes and then the others, sorted. Also their ids, unless the files' numberings clash."""
    declared: dict[str, int | str | None] = {}
    used: set[str] = set()
    for file in files:
        used |= classes_in(labels for labels in file.images if labels.image)
        for name, id_ in file.classes.items():
            declared.setdefault(name, id_)
    clash = len(set(declared.values())) < len(declared)
    ids = {name: id_ for name, id_ in declared.items() if isinstance(id_, int) and not clash}
    return [*declared, *sorted(used - declared.keys())], ids
