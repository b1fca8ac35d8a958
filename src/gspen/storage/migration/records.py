"""The stack and the decoder. Format 1 saved them by the names of their classes and fields."""

import numpy as np

from gspen.storage.migration.layout import Arrays
from gspen.storage.state import KIND, SPARSE, Tree

# For each class its kind, and the key of each field that has another name now.
_CLASSES: dict[str, tuple[str, dict[str, str]]] = {
    "Basis": ("rbf-kernel", {"emphasis": "idf", "sharpness": "gamma", "lengths": "squared_norms"}),
    "Compressed": ("log-scaler", {}),
    "Decoder": ("label-set-decoder", {"sizes": "expected_f1", "memory": "mixture"}),
    "Ensemble": ("stack", {"scaling": "scaler", "scorers": "base_models", "emphasis": "idf"}),
    "Foreign": ("sklearn-base", {}),
    "Linear": ("linear", {}),
    "Memory": (
        "label-set-mixture",
        {"sharpness": "scale", "share": "label_share", "joint_share": "set_share"},
    ),
    "Neighbours": ("neighbours", {"places": "embeddings", "closeness": "concentration"}),
    "Network": (
        "network",
        {
            "first": "hidden_weights",
            "first_bias": "hidden_bias",
            "second": "output_weights",
            "second_bias": "output_bias",
        },
    ),
    "Similarity": ("kernel-ridge", {"basis": "kernel"}),
    "Sizes": (
        "expected-f1",
        {"typical": "mean_size", "largest": "max_size", "emptiness": "empty_ratio"},
    ),
    "Standardised": ("standard-scaler", {}),
    "Trees": ("extra-trees", {"shares": "leaves"}),
}

RECORD_CLASSES = frozenset(_CLASSES)


def upgrade_record(record: Tree, arrays: Arrays) -> Tree:
    """Return the tree of a record, and take its arrays out of `arrays`."""
    if isinstance(record, list):
        return [upgrade_record(item, arrays) for item in record]
    if not isinstance(record, dict):
        return record
    if "array" in record:
        return arrays.pop(record["array"])
    if "csr" in record:
        data, indices, indptr = upgrade_record(record["csr"], arrays)
        shape = record["shape"]
        return {KIND: SPARSE, "shape": shape, "data": data, "indices": indices, "indptr": indptr}
    kind, new_keys = _CLASSES[record["kind"]]
    fields = record["fields"].items()
    state = {new_keys.get(key, key): upgrade_record(field, arrays) for key, field in fields}
    if record["kind"] == "Decoder":
        state["is_greedy"] = True
    return {KIND: kind, **state}


def upgrade_ensemble(record: Tree, arrays: Arrays) -> Tree:
    """Return the tree of a stack, with the sizes that format 1 left implicit."""
    stack = upgrade_record(record, arrays)
    stack["num_classes"] = np.full(stack["bias"].size, 2, np.int64)
    for base_model in stack["base_models"]:
        if base_model[KIND] in ("extra-trees", "network"):
            base_model["num_features"] = _scaled_width(stack["scaler"])
    return stack


def _scaled_width(scaler: Tree) -> int:
    """Return how many features a scaler gives. Those that it standardises apart come last."""
    standard = scaler.get("standard")
    return len(scaler["factors"]) + (0 if standard is None else len(standard["factors"]))
