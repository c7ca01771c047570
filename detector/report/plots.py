"""The report's plots, as SVG.

Class names stay out of them and go into the page's own legend, so neither a missing font nor Matplotlib's syntax for
mathematics can garble a name.
"""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

History = Sequence[Mapping[str, float]]

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # Okabe and Ito's, distinct in colour blindness
INK, FAINT = "#1c2430", "#c9d0d9"
MAX_POINTS = 200
MAX_LINES = 40


def loss_plot(history: History) -> bytes | None:
    """Plot the training loss and its terms against time. Return None if the log holds no loss."""
    return _over_time(history, {"loss": "total", "box": "box", "objectness": "objectness", "class": "class"}, log=True)


def validation_plot(history: History) -> bytes | None:
    """Plot the validation scores against time. Return None if the log holds none."""
    return _over_time(history, {"map_50": "mAP50", "map": "mAP"}, log=False)


def precision_recall_plot(precisions: np.ndarray) -> bytes:
    """Plot [C, R] precisions at R evenly spaced recalls. The first classes get COLOURS, in order; the rest are grey."""
    axes = _axes("recall", width=4.3)
    recalls = np.linspace(0, 1, precisions.shape[1])
    others = precisions[len(COLOURS) :]
    for precision in others[:: len(others) // MAX_LINES + 1]:
        axes.plot(recalls, precision, color=FAINT, linewidth=0.8)
    for precision, colour in zip(precisions, COLOURS, strict=False):
        axes.plot(recalls, precision, color=colour, linewidth=1.5)
    if len(precisions) > 1:
        axes.plot(recalls, precisions.mean(axis=0), color=INK, linewidth=2.5)
    axes.set(ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    return _svg(axes)


def _over_time(history: History, names: Mapping[str, str], log: bool) -> bytes | None:
    axes = None
    for (key, name), colour in zip(names.items(), (INK, *COLOURS), strict=False):
        points = np.array([(row["minutes"], row[key]) for row in history if key in row]).reshape(-1, 2)
        points = points[np.isfinite(points[:, 1])]
        if not len(points) or (log and not (points[:, 1] > 0).any()):  # with one class, that loss may be 0 throughout
            continue
        points = np.array([run.mean(axis=0) for run in np.array_split(points, min(len(points), MAX_POINTS))])
        axes = axes or _axes("minutes")
        axes.plot(*points.T, color=colour, label=name, marker="o" if len(points) < 30 else "", markersize=4)
    if axes is None:
        return None
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default starts the math typesetter, which is slow
        axes.yaxis.set_minor_formatter(_minor_tick_label)
    else:
        axes.set_ylim(0, 1.02)
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(names), borderaxespad=0)
    return _svg(axes)


def _minor_tick_label(value: float, position: float) -> str:
    """Label only the ticks at 2 and 5 times a power of ten."""
    leading_digit = f"{value:e}"[0]
    return f"{value:g}" if leading_digit in "25" else ""


def _axes(xlabel: str, width: float = 5.5) -> Axes:
    axes = Figure(figsize=(width, 3.6)).add_axes((0.13, 0.13, 0.84, 0.78))
    axes.set_xlabel(xlabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eceff3")
    return axes


def _svg(axes: Axes) -> bytes:
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.canvas.print_figure(file, format="svg")
    return file.getvalue()
