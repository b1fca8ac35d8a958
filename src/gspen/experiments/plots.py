"""The plots of the OCR study, as PNG files."""

import io
import statistics

from matplotlib.figure import Figure

from gspen.experiments.study import Figures

_SOLVER_COLOURS = {"frank-wolfe": "C0", "mirror-descent": "C1", "auto": "C2"}


def accuracy_by_blend(rows: list[Figures]) -> bytes:
    sizes = sorted({row["size"] for row in rows})
    figure = Figure(figsize=(1 + 3 * len(sizes), 3.2), layout="constrained")
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for axes, size in zip(panels, sizes, strict=True):
        scores = {row["blend"]: row["word_accuracy"] for row in rows if row["size"] == size}
        for model in rows[0]["word_accuracy"]:
            means = [100 * statistics.fmean(each[model]) for each in scores.values()]
            axes.plot(list(scores), means, marker="o", label=model)
        axes.set(title=f"{size:,} training words", xlabel="blend", xticks=list(scores))
    panels[0].set(ylabel="words right, %", ylim=(0, 102))
    panels[0].legend()
    return png(figure)


def objective_by_step(rows: list[Figures]) -> bytes:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, with_entropy in zip(figure.subplots(1, 2), (False, True), strict=True):
        for row in rows:
            if bool(row["temperature"]) == with_entropy:
                style = {"label": row["solver"], "color": _SOLVER_COLOURS[row["solver"]]}
                axes.plot(row["steps"], row["objective"], marker=".", **style)
        title = f"entropy {'on' if with_entropy else 'off'}"
        axes.set(title=title, xlabel="steps", xscale="log", ylabel="mean objective")
        axes.legend()
    return png(figure)


def png(figure: Figure) -> bytes:
    return render(figure, "png")


def render(figure: Figure, form: str) -> bytes:
    """Return the figure as the content of a file, in a format that matplotlib writes."""
    figure.savefig(picture := io.BytesIO(), format=form)
    return picture.getvalue()
