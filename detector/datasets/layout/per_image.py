"""Reading a set that has one label file for each image, whatever the format of those files."""

from collections.abc import Callable, Iterable

from detector.datasets.labels import ImageLabels, Labelling, classes_in
from detector.datasets.layout.files import folder_of, name_of, read_bytes, stem_of
from detector.datasets.layout.matching import Matcher, Reference, is_heic, only_image
from detector.datasets.layout.members import PathsBySplit, find_lists, images_in, split_by_folder, with_given
from detector.datasets.layout.request import Request
from detector.datasets.problems import Problems
from detector.errors import UserError

Matches = dict[str, list[str]]  # the images that each label file could belong to
LabelFiles = dict[str, str]  # each image's label file; "" for an image that may or may not own one, and is left out
Parser = Callable[[str, str], ImageLabels | None]  # from an image and its label file to its labels; None skips it


def read_self_describing(
    request: Request,
    title: str,
    files: list[str],
    *,
    is_label_file: Callable[[str], bool],
    named_image: Callable[[str], str],
    parse: Parser,
) -> Labelling:
    """Read a set whose label files name their image and their classes.

    Args:
        request: the set.
        title: the format's name, for messages.
        files: the files that may be labels.
        is_label_file: tells a label file whose image is missing from an unrelated file.
        named_image: returns the image that a file names. That name goes stale when files are renamed, so it only
            settles what the label file's own name does not.
        parse: reads one file.
    """
    matcher = Matcher(request.tree)
    matches = match_by_name(files, matcher)
    unsettled = [file for file in files if len(matches[file]) != 1]
    taken = {images[0] for images in matches.values() if len(images) == 1}
    references = [Reference(named_image(file), (folder_of(file),)) for file in unsettled]
    for file, images in zip(unsettled, matcher.match(references, taken), strict=True):
        if len(images) == 1 and images[0] not in taken:
            matches[file] = images
        elif not is_label_file(file):
            del matches[file]
    label_files = pair_with_images(matches, request.problems)
    if not label_files:
        raise request.no_labels(title)
    members = split_members(request, find_lists(request.tree, request.problems), label_files, matcher)
    # Only the boxes tell the classes, so every split is parsed, and the classes never depend on the splits asked for.
    splits = parse_splits(members, members, label_files, parse)
    classes = sorted(classes_in(labels for images in splits.values() for labels in images))
    return Labelling(members, {split: splits[split] for split in request.needed_splits(members)}, classes)


def match_by_name(files: list[str], matcher: Matcher) -> Matches:
    """Find the images that are named as each label file is."""
    references = [Reference(stem_of(file), (folder_of(file),)) for file in files]
    return dict(zip(files, matcher.match(references), strict=True))


def pair_with_images(matches: Matches, problems: Problems) -> LabelFiles:
    """Give each image its label file. Two different files for one image are refused."""
    label_files: LabelFiles = {}
    for file, images in matches.items():
        image = only_image(images, problems, file)
        if image is None:
            for candidate in images:
                label_files.setdefault(candidate, "")
        elif (other := label_files.get(image)) and read_bytes(other) != read_bytes(file):
            raise UserError(f"{other} and {file} both label {name_of(image)}, and differ. Move one out of the set.")
        else:
            label_files[image] = file
    return label_files


def split_members(request: Request, described: PathsBySplit, label_files: LabelFiles, matcher: Matcher) -> PathsBySplit:
    """The images of each split: as the user says, or else as the set describes them, or else by folder names.

    Args:
        request: the set.
        described: the folders and lists that the set's own config or lists give for each split.
        label_files: each image's label file.
        matcher: the set's images.
    """
    tree, given, problems = request.tree, request.given, request.problems
    if described:
        members = {split: images_in(described[split], matcher, problems) for split in described if split not in given}
    else:
        # A folder in which nothing is labelled holds previews or work to come, unless it is named as a split.
        labelled_folders = set(map(folder_of, label_files))
        images = matcher.originals
        if request.source.unlabelled != "background":
            images = [i for i in images if folder_of(i) in labelled_folders or tree.split_of(folder_of(i))]
        members = split_by_folder(images, tree, problems)
    if described and not {*described, *given} & {"train", "trainval"}:  # only the images to keep apart are listed
        listed = {image for images in members.values() for image in images}
        if rest := [image for image in label_files if image not in listed]:
            members["train"] = rest
    members = with_given(members, {split: images_in([path], matcher, problems) for split, path in given.items()})
    originals = _heic_originals(tree.images, label_files)
    return {split: [image for image in images if image not in originals] for split, images in members.items()}


def parse_splits(
    members: PathsBySplit, splits: Iterable[str], label_files: LabelFiles, parse: Parser
) -> dict[str, list[ImageLabels]]:
    """Read the labels of these splits' images. Splits that share an image share its `ImageLabels`."""
    parsed: dict[str, ImageLabels | None] = {}

    def labels_of(image: str) -> ImageLabels | None:
        if image not in parsed:
            if image not in label_files:
                parsed[image] = ImageLabels(image)
            else:
                parsed[image] = parse(image, label_files[image]) if label_files[image] else None
        return parsed[image]

    return {split: [labels for image in members[split] if (labels := labels_of(image))] for split in splits}


def _heic_originals(images: list[str], label_files: LabelFiles) -> set[str]:
    """The HEIC photos that were converted for labelling, as few tools open them. They are not backgrounds."""
    unlabelled = {image for image in images if is_heic(image) and image not in label_files}
    if not unlabelled or not any(map(is_heic, label_files)):
        return unlabelled
    labelled_stems = set(map(stem_of, label_files))
    return {image for image in unlabelled if stem_of(image) in labelled_stems or name_of(image) in labelled_stems}
