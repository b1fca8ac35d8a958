"""The plots of the OCR study, as PNG files."""

import io
import statistics

from matplotlib.figure import Figure

from gspen.experiments.study import Figures

_SOLVER_COLOURS = {"frank-wolfe": "C0", "mirror-descent": "C1", "auto": "C2"}


def accuracy_by_blend(rows: list[Figures]) -> bytes:
    """Plot each model's word accuracy against the blend, in a panel for each training size."""
    sizes = sorted({row["size"] for row in rows})
    figure = Figure(figsize=(1 + 3 * len(sizes), 3.2), layout="constrained")
    (panels,) = figure.subplots(1, len(sizes), sharey=True, squeeze=False)
    for axes, size in zip(panels, sizes, strict=True):
        of_size = [row for row in rows if row["size"] == size]
        blends = [row["blend"] for row in of_size]
        for model in rows[0]["word_accuracy"]:
            means = [100 * statistics.fmean(row["word_accuracy"][model]) for row in of_size]
            axes.plot(blends, means, marker="o", label=model)
        axes.set(title=f"{size:,} training words", xlabel="blend", xticks=blends)
    panels[0].set(ylabel="words right, %", ylim=(0, 102))
    panels[0].legend()
    return encode(figure, "png")


def objective_by_step(rows: list[Figures]) -> bytes:
    """Plot each solver's objective against its steps, with the entropy off and on."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, with_entropy in zip(figure.subplots(1, 2), (False, True), strict=True):
        for row in rows:
            if bool(row["temperature"]) == with_entropy:
                style = {"label": row["solver"], "color": _SOLVER_COLOURS[row["solver"]]}
                axes.plot(row["steps"], row["objective"], marker=".", **style)
        title = "entropy on" if with_entropy else "entropy off"
        axes.set(title=title, xlabel="steps", xscale="log", ylabel="mean objective")
        axes.legend()
    return encode(figure, "png")


def encode(figure: Figure, image_format: str) -> bytes:
    """Return the figure as the content of a file, in a format that matplotlib writes."""
    content = io.BytesIO()
    figure.savefig(content, format=image_format)
    return content.getvalue()
