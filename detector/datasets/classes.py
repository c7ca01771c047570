"""Renaming, merging and choosing a data set's classes, and spotting names that are probably one class."""

import os
import re
import shlex
import subprocess
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detector.datasets.labels import class_name
from detector.datasets.problems import Problems
from detector.datasets.records import Dataset, Records
from detector.datasets.source import DataSource
from detector.errors import UserError, nearest

RARE = 1 / 3  # a misspelt name has at most this fraction of the right name's boxes
LONG_NAME = 7  # letters: names this long seldom differ by one missing letter, unless one is misspelt
MAX_NAME = 100  # letters: longer names are only compared for case and punctuation


def with_chosen_classes(dataset: Dataset, source: DataSource) -> Dataset:
    """Apply `data.rename` and then `data.classes`. An image that loses all its boxes stays, as a background."""
    new_names = {class_name(old): class_name(new) for old, new in source.new_names.items()}
    if not new_names and source.classes is None:
        return dataset
    if "" in new_names.values():
        raise UserError("data.rename gives a class an empty name. To drop classes, list the others in data.classes.")
    renamed = [new_names.get(name, name) for name in dataset.classes]
    chosen = list(dict.fromkeys(renamed if source.classes is None else map(class_name, source.classes)))
    if not chosen:
        raise UserError("data.classes is empty. List the classes to keep, as in data.classes=[dog,cat].")
    if not source.inherited:
        _check_known(list(new_names), dataset.classes, "data.rename")
        _check_known(chosen, renamed, "data.classes")
    ids = {new_names.get(name, name): id_ for name, id_ in dataset.category_ids.items()}
    ids |= {name: id_ for name, id_ in dataset.category_ids.items() if name not in new_names}
    splits = {split: relabelled(records, renamed, chosen) for split, records in dataset.splits.items()}
    return Dataset(tuple(chosen), splits, {name: ids[name] for name in chosen if name in ids}, dataset.skipped)


def relabelled(records: Records, names: Sequence[str], classes: Sequence[str]) -> Records:
    """Make labels that index `names` index `classes` instead. Boxes whose name is not among those are dropped."""
    index = {name: label for label, name in enumerate(classes)}
    labels = np.array([index.get(name, -1) for name in names], np.int64)[records.labels]
    keep = labels >= 0
    starts = np.concatenate([[0], keep.cumsum()])[records.starts]
    return replace(records, starts=starts, boxes=records.boxes[keep], labels=labels[keep], ignore=records.ignore[keep])


def _check_known(names: Sequence[str], classes: Sequence[str], key: str) -> None:
    known = set(classes)
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"{key} has {unknown[0]}, which is not a class of the data set. {nearest(unknown[0], known)}")


def note_similar_names(dataset: Dataset, read_names: Sequence[str], source: DataSource, problems: Problems) -> None:
    """Record the classes that are probably misspellings of others, with the `data.rename` that merges them.

    `dataset` already has the classes that `source` chooses. `read_names` are the names that its files have.
    """
    labels = np.concatenate([records.labels for records in dataset.splits.values()])
    counts = dict(zip(dataset.classes, np.bincount(labels, minlength=len(dataset.classes)).tolist(), strict=True))
    mended = probable_misspellings({name: count for name, count in counts.items() if count})
    if not mended:
        return
    earlier = {old: mended.get(new, new) for old, new in source.new_names.items()}
    renaming = {old: new for old, new in mended.items() if old in read_names} | earlier
    pairs = ",".join(f"{_as_word(old)}:{_as_word(new)}" for old, new in renaming.items())
    argument = f"+data.rename={{{pairs}}}"
    argument = subprocess.list2cmdline([argument]) if os.name == "nt" else shlex.quote(argument)
    for wrong, right in mended.items():
        problems.add(f"Names that are probably one class, which {argument} merges", wrong, f"= {right}")


def probable_misspellings(box_counts: Mapping[str, int]) -> dict[str, str]:
    """Map each name that is probably another spelling of a commoner class to that class.

    Two names are one class if they differ only in case, accents, punctuation or a plural ending, or by one typing
    slip. As `horse` and `house` are also one slip apart, a slip mostly counts only where one name is much rarer.
    """
    mended: dict[str, str] = {}
    # Names that are one slip apart share a key, so only few pairs are compared.
    names_by_key: dict[str, list[str]] = defaultdict(list)
    for name in sorted(box_counts, key=lambda name: (-box_counts[name], name != name.lower(), name)):
        letters = _letters(name)
        keys = [letters, letters.removesuffix("es")]
        if len(letters) <= MAX_NAME:
            keys += [letters[:at] + letters[at + 1 :] for at in range(len(letters))]
        commoner = dict.fromkeys(other for key in keys for other in names_by_key[key][:20])
        matches = (other for other in commoner if _is_misspelling(name, other, box_counts[name] / box_counts[other]))
        if right := next(matches, None):
            mended[name] = right
        else:
            for key in keys:
                names_by_key[key].append(name)
    return mended


def _is_misspelling(name: str, commoner: str, box_ratio: float) -> bool:
    shorter, longer = sorted((_letters(name), _letters(commoner)), key=len)
    if len(shorter) < 3 or _marks(name) != _marks(commoner):
        return False
    if longer in (shorter, f"{shorter}s", f"{shorter}es"):
        return True
    at = next((at for at, letter in enumerate(shorter) if letter != longer[at]), len(shorter))  # the first difference
    is_rare = box_ratio <= RARE
    if len(shorter) < len(longer):  # a letter is missing
        is_slip = at > 0 and longer[at + 1 :] == shorter[at:]
        return is_slip and (len(longer) >= LONG_NAME or (is_rare and len(longer) >= 5))
    if longer[at + 1 :] == shorter[at + 1 :]:  # a letter is wrong
        return is_rare and at > 0 and len(longer) >= 6
    exchanged = longer[at : at + 2] == shorter[at : at + 2][::-1] and longer[at + 2 :] == shorter[at + 2 :]
    return exchanged and (is_rare or len(longer) >= LONG_NAME)


def _letters(name: str) -> str:
    """A name without case, Latin accents, spaces, hyphens and underscores."""
    return re.sub(r"[\s_.\-\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())


def _marks(name: str) -> list[str]:
    """What tells the members of a series apart: numbers, signs, and an ending as in `type B` or `type II`."""
    ending = re.search(r"(?:[\s_-]|(?<=[a-z])(?=[A-Z]))([A-Za-z]|[IVX]+)$", name)
    return re.findall(r"\d+|[+#]|-$", name) + ([ending[1].lower()] if ending else [])


def _as_word(name: str) -> str:
    return f'"{name}"' if re.search(r"[:,'{}]", name) else name
