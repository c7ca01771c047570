"""The plot of models.py: AP against milliseconds a picture."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

Point = tuple[float, float]  # milliseconds and AP
# The places that a label may take, the best first: its offset in points, and its alignment.
PLACES = [(7, -3, "left", "top"), (-7, 3, "right", "bottom"), (7, 3, "left", "bottom"), (-7, -3, "right", "top")]
PLACES += [(0, -9, "center", "top"), (0, 9, "center", "bottom")]
CLEARANCE = 7  # pixels between a label and any other point, which it could be taken to name


def frontier(points: list[Point]) -> list[Point]:
    """Return the points that no faster point matches in AP, the fastest first."""
    best: list[Point] = []
    for ms, ap in sorted(points):
        if not best or ap > best[-1][1]:
            best.append((ms, ap))
    return best


def add_labels(axes: Axes, labels: list[str], points: list[Point]) -> None:
    """Write each label beside its point, in the first place where it is inside the axes and covers nothing."""
    axes.figure.draw_without_rendering()
    frame = axes.get_window_extent()
    surroundings = [Bbox([centre, centre]).padded(CLEARANCE) for centre in axes.transData.transform(points)]
    written: list[Bbox] = []
    for index, (label, point) in enumerate(zip(labels, points, strict=True)):
        others = surroundings[:index] + surroundings[index + 1 :]
        texts, clashes = [], []
        for x, y, across, down in PLACES:
            text = axes.annotate(label, point, (x, y), textcoords="offset points", ha=across, va=down, size=9)
            text.set_in_layout(False)
            box = text.get_window_extent()
            is_outside = frame.count_contains(box.corners()) < 4
            texts.append(text)
            clashes.append((is_outside, box.count_overlaps(written), box.count_overlaps(others)))
        written.append(texts.pop(clashes.index(min(clashes))).get_window_extent())
        for text in texts:
            text.remove()


def plot(results: list[dict], file: Path) -> None:
    """Draw the timed results of one data set, with the 95% interval of each AP."""
    figure = Figure(figsize=(7, 4.4), dpi=130, layout="constrained")
    FigureCanvasAgg(figure)
    axes = figure.subplots()
    points = [(result["timing"]["ms"], 100 * result["map"]) for result in results]
    times, aps = zip(*points, strict=True)
    lows, highs = ([100 * result["intervals"]["map"][end] for result in results] for end in (0, 1))
    axes.plot(*zip(*frontier(points), strict=True), color="C0", alpha=0.3, label="the best for their time")
    axes.vlines(times, lows, highs, color="0.6", linewidth=1, label="95% interval")
    axes.plot(times, aps, "o", color="C0")

    first = results[0]
    runtimes = " or ".join(sorted({result["timing"]["runtime"] for result in results}))
    axes.set(xscale="log", xlim=(min(times) / 1.6, max(times) * 1.6), ylabel="AP (0.5:0.95)")
    axes.set_title(f"{first['set']}, {first['images']:,} {first['split']} images")
    axes.set_xlabel(f"milliseconds a picture, from file to boxes ({runtimes}; {first['timing']['cores']} cores)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.12)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    add_labels(axes, [result["model"] for result in results], points)
    figure.savefig(file)
