"""What was skipped or mended while reading a data set, gathered into one warning."""

import os
from collections import defaultdict

from detector.errors import UserError


class Problems:
    """Collects problems by kind, and notes on how the set was understood.

    Attributes:
        places: for each kind of problem, where it occurred, such as `labels/a.txt line 3`.
        notes: sentences for the user about choices that are not problems.
    """

    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(root, "")
        self.places: dict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []

    def short(self, file: str) -> str:
        """A path relative to the set's root, if it lies there."""
        return file.removeprefix(self._prefix)

    def add(self, what: str, file: str, detail: str = "") -> None:
        """Record that `what` happened in `file`. `detail` may name a line or an entry."""
        place = f"{self.short(file)} {detail}".rstrip()
        self.places[what].append(place.encode(errors="replace").decode())  # a file's name need not be valid text

    def extend(self, other: "Problems", name: str) -> None:
        """Add the problems of another set, with that set's name before each place."""
        for what, places in other.places.items():
            self.places[what] += [os.path.join(name, place) for place in places]

    def describe(self, most: int) -> str:
        """One line for each kind of problem, with up to `most` of its places."""
        lines = []
        for what, places in self.places.items():
            distinct = list(dict.fromkeys(places))
            more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
            lines.append(f"  {what} ({len(places):,}): {', '.join(distinct[:most])}{more}")
        return "\n".join(lines)

    def listing(self) -> str:
        """Every problem, on a line of its own."""
        return "".join(f"{place}: {what}\n" for what, places in self.places.items() for place in places)

    def refusal(self, summary: str, about: str = "") -> UserError:
        """An error for the whole set. It gives as its cause the commonest problem that starts with `about`."""
        kinds = [what for what in self.places if what.startswith(about)] or list(self.places)
        if not kinds:
            return UserError(summary)
        commonest = max(kinds, key=lambda what: len(self.places[what]))
        examples = list(dict.fromkeys(self.places[commonest]))[:3]
        return UserError(f"{summary}\nMostly: {commonest}, as in {', '.join(examples)}.")
