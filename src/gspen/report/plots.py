"""The report's plots. They hold none of the user's text."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gspen.drawing import NEGATIVE, NEUTRAL, POSITIVE, Html

_LOOK: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "gspen",
}


def _panels(rows: int, columns: int, width: float, height: float) -> Any:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure.subplots(rows, columns, squeeze=False)


def _image(axes: Any, description: str) -> Html:
    axes.figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return Html(f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{encoded}">')


@matplotlib.rc_context(_LOOK)
def curves(stages: Sequence[Mapping[str, Any]], judged_by: str) -> Html:
    panels = _panels(2, len(stages), 3.0, 1.7)
    for stage, (above, below) in zip(stages, panels.T, strict=True):
        epochs = np.arange(1, len(stage["losses"]) + 1)
        above.plot(epochs, stage["losses"], ".-", color=NEUTRAL)
        below.plot(epochs, np.abs(stage["scores"]), ".-", color=POSITIVE)
        below.axvline(stage["best_epoch"], color=NEUTRAL, linestyle=":")
        above.set_title(stage["part"] + ("" if stage["kept"] else " (dropped)"))
        below.set_xlabel("epoch")
        for axes in (above, below):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.ticklabel_format(axis="y", useOffset=False)
    panels[0, 0].set_ylabel("training loss")
    panels[1, 0].set_ylabel(f"validation\n{judged_by}")
    return _image(panels[0, 0], "Each stage's training loss and validation score, by epoch")


@matplotlib.rc_context(_LOOK)
def reliability(claimed: np.ndarray, found: np.ndarray, counts: np.ndarray) -> Html:
    ((axes, bars),) = _panels(1, 2, 3.4, 2.9)
    axes.plot([0, 1], [0, 1], ":", color=NEUTRAL)
    # Agresti and Coull's interval, which unlike the plain one is not 0 at the ends.
    middle = (found * counts + 2) / (counts + 4)
    spread = 1.96 * np.sqrt(middle * (1 - middle) / (counts + 4))
    axes.vlines(
        claimed, (middle - spread).clip(0), (middle + spread).clip(max=1), POSITIVE, alpha=0.4
    )
    axes.plot(claimed, found, "o-", color=POSITIVE, markersize=4)
    axes.set(xlabel="probability given", ylabel="share that is true")
    bars.bar(claimed, counts, 0.06, color=NEUTRAL, log=True)
    bars.set(xlabel="probability given", ylabel="how many", xlim=(-0.05, 1.05))
    return _image(axes, "How often a probability comes true, and how often each is given")


@matplotlib.rc_context(_LOOK)
def by_frequency(counts: np.ndarray, scores: np.ndarray) -> Html:
    ((axes,),) = _panels(1, 1, 4.2, 3.2)
    axes.scatter(counts[counts > 0], scores[counts > 0], 12, POSITIVE, alpha=0.5, linewidths=0)
    axes.set(xscale="log", xlabel="times that it is true", ylabel="F1", ylim=(-0.03, 1.03))
    return _image(axes, "Each label's F1 against its frequency")


@matplotlib.rc_context(_LOOK)
def convergence(steps: Sequence[int], measures: Mapping[str, np.ndarray], own: int | None) -> Html:
    (panels,) = _panels(1, len(measures), 3.8, 2.6)
    for axes, (name, values) in zip(panels, measures.items(), strict=True):
        for share, colour in ((50, POSITIVE), (95, NEGATIVE)):
            line = np.percentile(values, share, axis=1).clip(min=1e-8)
            axes.semilogy(steps, line, ".-", color=colour, label=f"{share}% of examples are below")
        if own is not None:
            axes.axvline(own, color=NEUTRAL, linestyle=":", label="prediction stops")
        axes.set(xlabel="most steps", ylabel=name)
    panels[0].legend(frameon=False, fontsize=8)
    return _image(panels[0], "How inference converges")
