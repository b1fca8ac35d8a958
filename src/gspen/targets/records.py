"""The records of `predict_records` and of `gspen predict`."""

from gspen.base.class_values import JSON_TYPES
from gspen.base.pipeline import Record
from gspen.matrices import Doubles
from gspen.targets.coding import TargetCoding
from gspen.targets.decoder import TargetPrediction

_DECIMALS = 6


def as_records(
    prediction: TargetPrediction, confidence: Doubles, coding: TargetCoding, ids: list[str] | None
) -> list[Record]:
    """Return a record per row. As in JSON, its keys are text, and so are dates and the like."""
    keys = [list(map(str, target.classes)) for target in coding.targets]
    values = [
        [value if type(value) in JSON_TYPES else str(value) for value in target.classes]
        for target in coding.targets
    ]
    tables = coding.split(prediction.probabilities.round(_DECIMALS))
    records = []
    for row, codes in enumerate(prediction.classes.tolist()):
        targets, probabilities = {}, {}
        for column, name in enumerate(coding.names):
            targets[name] = values[column][codes[column]]
            probabilities[name] = dict(zip(keys[column], tables[column][row].tolist(), strict=True))
        record = {
            **({"id": ids[row]} if ids else {}),
            "targets": targets,
            "probabilities": probabilities,
            "confidence": round(float(confidence[row]), _DECIMALS),
        }
        records.append(record)
    return records
