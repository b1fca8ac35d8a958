"""Records that give a probability for each class, as `predict` writes them."""

import json
from collections.abc import Mapping
from heapq import nlargest

from gspen.base.pipeline import Record


def json_line(record: Record) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def likeliest(probabilities: Mapping[object, float], top: int | None) -> Mapping[object, float]:
    """Return the `top` highest probabilities by size, or else all of them in order."""
    if top is None:
        return probabilities
    return dict(nlargest(top, probabilities.items(), key=lambda item: item[1]))


def figure_cell(figure: float) -> str:
    """Return a probability as a cell of CSV or TSV."""
    return f"{figure:.6f}"
