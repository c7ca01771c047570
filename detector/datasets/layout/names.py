"""What the names of files and folders say about a data set."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import unquote

SPLIT_ORDER = ("train", "val", "trainval", "test")
# Every word for a split, with the name that this package uses for it.
SPLITS = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "validate", "minival"), "val")
# These words for a split never name a kind of object, as "test" does in "test tubes".
ABBREVIATIONS = {"val", "trainval", "minival"}
# These names mean val only beside a train split, and only where the set has no other val split.
OTHER_NAMES_FOR_VAL = {"eval", "evaluation", "dev"}
# Words that say what kind of file a folder holds, and not which part of the set it is.
CONTENT_WORDS = {"images", "image", "imgs", "img", "jpegimages", "photos", "pictures", "imagesets", "main", "instances"}
CONTENT_WORDS |= {"labels", "label", "annotations", "annotation", "annots", "anns", "ann", "xml", "xmls", "txt"}
# Words that may stand beside a split's name without changing its meaning, as in `obj_train_data`.
FILLER_WORDS = {"data", "dataset", "set", "sets", "subset", "split", "part", "batch", "fold", "files", "samples", "obj"}
FILLER_WORDS |= {"dev", "new", "old", "final", "full", "my", "v", "pics", "frames", "gt", "bbox", "boxes", "zip"}
FILLER_WORDS |= {"coco", "voc", "yolo", "json", "csv"}
# Label Studio puts eight hexadecimal digits before the name of each file that it stores.
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)(?=.)")


def folded(name: str) -> str:
    """A name as Windows and macOS compare it, since lists and labels are often written there."""
    return unicodedata.normalize("NFC", name).lower()


@lru_cache(maxsize=4096)
def place_of(folder: str) -> tuple[str, ...]:
    """The words that tell a folder from others. `images/val`, `labels/val` and `val_labels` are one place."""
    words = re.findall(r"[^\W_]+", folded(folder))
    return tuple(SPLITS.get(word, word) for word in words if word not in CONTENT_WORDS)


def is_split_folder(folder: str) -> bool:
    """Whether the last word of a folder's place is a split, as in `pets/valid/images`."""
    place = place_of(folder)
    return bool(place) and place[-1] in SPLITS


def names_before_upload(stem: str) -> list[str]:
    """The names that a file may have had before a labelling server stored it, with ever fewer upload prefixes.

    Servers percent-encode names, turn spaces into underscores and drop punctuation. The same is done to every name
    here, so `back yard (2)` and `9f3e77a1-back_yard_2` both give `back_yard_2`.
    """
    name = re.split(r"[\\/]|^[?_]?d=", unquote(stem))[-1]  # Label Studio addresses a local file as ?d=PATH
    names = [re.sub(r"[^-\w.]", "", "_".join(re.split(r"\s", folded(name).strip())))]
    while prefix := UPLOAD_PREFIX.match(names[-1]):
        names.append(names[-1][prefix.end() :])
    return names


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, without its digits: `myTrain2017` gives `my` and `train`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def mentioned_split(name: str) -> str | None:
    """The split that a name has a word for, if there is exactly one."""
    splits = {SPLITS[word] for word in words_of(name) if word in SPLITS}
    return splits.pop() if len(splits) == 1 else None


def ends_with_split(name: str) -> bool:
    words = [word for word in words_of(name) if word not in CONTENT_WORDS and word not in FILLER_WORDS]
    return bool(words) and words[-1] in SPLITS


def named_splits(names: Collection[str], holders: Collection[str]) -> dict[str, str]:
    """Decide which of the names in one folder are splits.

    A word for a split can also describe a subject: `test_tubes` beside `beakers` is not the test split. A name with
    other words therefore needs support from its neighbours, as `aerial_test` has from `aerial_train`.

    Args:
        names: the subfolders of a folder, or the stems of its label files.
        holders: those of `names` that hold images or labels.

    Returns:
        The split of each name that is one.
    """
    mentioned = {name: split for name in names if (split := mentioned_split(name))}
    splits_by_subject: dict[tuple[str, ...], set[str | None]] = {}
    for name in names if mentioned else ():
        splits_by_subject.setdefault(_subject_of(name), set()).add(mentioned.get(name))

    def is_certain(name: str) -> bool:
        subject = _subject_of(name)
        # `tubes_test` beside `tubes` is a split, but `test_tubes` beside it is another kind of tube.
        counterparts = splits_by_subject[subject] if ends_with_split(name) else splits_by_subject[subject] - {None}
        return not subject or len(counterparts) > 1 or not ABBREVIATIONS.isdisjoint(words_of(name))

    certain = {name: split for name, split in mentioned.items() if is_certain(name)}
    all_mention_one = bool(holders) and all(name in mentioned for name in holders)
    if all_mention_one and (certain or all(map(ends_with_split, holders))):
        return mentioned
    if "train" in certain.values() and "val" not in certain.values():
        certain |= {name: "val" for name in holders if " ".join(place_of(name)) in OTHER_NAMES_FOR_VAL}
    return certain


def _subject_of(name: str) -> tuple[str, ...]:
    """The words of a name that say what its pictures show or where they come from."""
    words = words_of(name)
    return tuple(word for word in words if not (word in SPLITS or word in CONTENT_WORDS or word in FILLER_WORDS))
