"""The report's plots. They hold none of the user's text."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from gspen.base.pipeline import StageSummary
from gspen.drawing import NEGATIVE, NEUTRAL, POSITIVE

_styled = matplotlib.rc_context(
    {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "svg.hashsalt": "gspen",  # The same plot gives the same bytes.
    }
)


class Plot(NamedTuple):
    """An SVG picture as a `data:` URL, and what it shows."""

    url: str
    description: str


class Curve(NamedTuple):
    """A line, and the point at which the model now works, if there is one."""

    x: np.ndarray
    y: np.ndarray
    point: tuple[float, float] | None


@_styled
def training_curves(stages: Sequence[StageSummary], validation_metric: str) -> Plot:
    """Plot each stage's training loss above its validation score."""
    figure = Figure((3.0 * len(stages), 3.4), layout="constrained")
    upper_row, lower_row = figure.subplots(2, len(stages), squeeze=False)
    for stage, upper, lower in zip(stages, upper_row, lower_row, strict=True):
        epochs = np.arange(1, len(stage["losses"]) + 1)
        upper.plot(epochs, stage["losses"], ".-", color=NEUTRAL)
        upper.set_title(stage["part"] + ("" if stage["kept"] else " (dropped)"))
        lower.plot(epochs, np.abs(stage["scores"]), ".-", color=POSITIVE)
        lower.axvline(stage["best_epoch"], color=NEUTRAL, linestyle=":")
        lower.set_xlabel("epoch")
        for axes in (upper, lower):
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.ticklabel_format(axis="y", useOffset=False)
    upper_row[0].set_ylabel("training loss")
    lower_row[0].set_ylabel(f"validation\n{validation_metric}")
    return _as_plot(figure, "Each stage's training loss and validation score, by epoch")


@_styled
def reliability(probabilities: np.ndarray, frequencies: np.ndarray, counts: np.ndarray) -> Plot:
    """Plot how often each bin's mean probability came true, beside the bins' sizes."""
    figure = Figure((6.8, 2.9), layout="constrained")
    diagram, histogram = figure.subplots(1, 2)
    # Agresti and Coull's 95% interval, which unlike Wald's is not empty at 0 and 1.
    centres = (frequencies * counts + 2) / (counts + 4)
    radii = 1.96 * np.sqrt(centres * (1 - centres) / (counts + 4))
    low, high = (centres - radii).clip(min=0), (centres + radii).clip(max=1)

    diagram.plot([0, 1], [0, 1], ":", color=NEUTRAL)
    diagram.vlines(probabilities, low, high, POSITIVE, alpha=0.4)
    diagram.plot(probabilities, frequencies, "o-", color=POSITIVE, markersize=4)
    diagram.set(xlabel="probability given", ylabel="share that is true")
    histogram.bar(probabilities, counts, 0.06, color=NEUTRAL, log=True)
    histogram.set(xlabel="probability given", ylabel="how many", xlim=(-0.05, 1.05))
    _label_counts(histogram.yaxis, counts)
    return _as_plot(figure, "How often a probability comes true, and how often each is given")


@_styled
def trade_offs(precision: Curve, accuracy: Curve) -> Plot:
    """Plot precision against recall, beside accuracy against the share that is answered."""
    figure = Figure((7.6, 3.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, curve in ((left, precision), (right, accuracy)):
        axes.plot(curve.x, curve.y, color=POSITIVE)
        axes.set_xlim(0, 1.03)
        axes.grid(alpha=0.25)
        if curve.point is not None:
            x, y = curve.point
            axes.plot(x, y, "o", color=NEGATIVE, label=f"this model: {y:.3f} at {x:.3f}")
            axes.legend(loc="lower left")
    left.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    right.set(xlabel="share answered, the surest first", ylabel="share wholly right")
    right.set_ylim(max(0, accuracy.y.min() - 0.1), 1.01)
    return _as_plot(figure, "Precision against recall, and accuracy against the share answered")


@_styled
def f1_by_frequency(counts: np.ndarray, f1: np.ndarray) -> Plot:
    """Plot each label's F1 against how often it is true, which is at least once."""
    figure = Figure((4.2, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.scatter(counts, f1, 12, POSITIVE, alpha=0.5, linewidths=0)
    axes.set(xscale="log", xlabel="times that it is true", ylabel="F1", ylim=(-0.03, 1.03))
    _label_counts(axes.xaxis, counts)
    return _as_plot(figure, "Each label's F1 against its frequency")


@_styled
def convergence(
    steps: Sequence[int], measures: Mapping[str, np.ndarray], max_iter: int | None
) -> Plot:
    """Plot two percentiles of each measure, `[steps, examples]`, and where prediction stops."""
    figure = Figure((3.8 * len(measures), 2.6), layout="constrained")
    (panels,) = figure.subplots(1, len(measures), squeeze=False)
    for axes, (name, values) in zip(panels, measures.items(), strict=True):
        for percent, colour in ((50, POSITIVE), (95, NEGATIVE)):
            curve = np.percentile(values, percent, axis=1).clip(min=1e-8)
            label = f"{percent}% of examples are below"
            axes.semilogy(steps, curve, ".-", color=colour, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if max_iter is not None:
            axes.axvline(max_iter, color=NEUTRAL, linestyle=":", label="prediction stops")
        axes.set(xlabel="most steps", ylabel=name)
    panels[0].legend(frameon=False, fontsize=8)
    return _as_plot(figure, "How inference converges")


def _label_counts(axis: Axis, counts: np.ndarray) -> None:
    """Give a logarithmic axis a few plain numbers. Its own, such as 3×10¹, run into each other."""
    ratio = counts.max() / counts.min()
    if ratio < 10:
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 3) if ratio < 300 else (1,), numticks=6))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def _as_plot(figure: Figure, description: str) -> Plot:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Plot(f"data:image/svg+xml;base64,{encoded}", description)
