"""The records of `predict_records` and of `gspen predict`, and the same as lines of a table."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.base.delimited import table_line
from gspen.base.pipeline import Record
from gspen.matrices import Doubles

_DECIMALS = 6


class Answers(NamedTuple):
    """What is predicted for some rows."""

    probabilities: Doubles  # [n, labels]
    labels: NDArray[np.int64]  # [n, labels] of 0 and 1
    confidence: Doubles  # [n]


def as_records(
    answers: Answers, label_names: list[str], ids: list[str] | None, top: int | None = None
) -> Iterator[Record]:
    """Yield a record per row. It has all probabilities in order, or the `top` ones by size."""
    names = np.array(label_names, dtype=object)
    for row, (probabilities, labels, confidence) in enumerate(zip(*answers, strict=True)):
        shown = slice(None) if top is None else np.argsort(-probabilities, kind="stable")[:top]
        rounded = probabilities[shown].round(_DECIMALS).tolist()
        yield {
            **({"id": ids[row]} if ids else {}),
            "labels": names[labels == 1].tolist(),
            "probabilities": dict(zip(names[shown], rounded, strict=True)),
            "confidence": round(float(confidence), _DECIMALS),
        }


def table_header(label_names: list[str], output_format: str, *, has_ids: bool) -> str:
    """Return the first line of a CSV or TSV."""
    # Labels are a JSON array and headings have a prefix, so no name can run as a formula.
    headings = ["labels", *(f"p({name})" for name in label_names), "confidence"]
    return table_line(["id", *headings] if has_ids else headings, output_format)


def as_line(record: Record, output_format: str) -> str:
    """Return a record as a line of JSON, CSV or TSV."""
    if output_format == "jsonl":
        return json.dumps(record, ensure_ascii=False) + "\n"
    figures = [*record["probabilities"].values(), record["confidence"]]
    cells = [json.dumps(record["labels"], ensure_ascii=False)]
    cells += [f"{figure:.{_DECIMALS}f}" for figure in figures]
    return table_line([record["id"], *cells] if "id" in record else cells, output_format)
