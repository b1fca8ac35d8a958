"""From a model file of format 1 to a tree of format 2.

The parts check the tree as they are built. Only what format 1 said twice is checked here, since the
tree keeps one of the two. Nothing is allocated by a size that the file declares.
"""

from gspen.storage.checks import require
from gspen.storage.migration.encoders import (
    upgrade_table_encoder,
    upgrade_text_encoder,
    upgrade_token_encoder,
)
from gspen.storage.migration.layout import Arrays, Description, take_arrays
from gspen.storage.migration.records import upgrade_ensemble, upgrade_record
from gspen.storage.state import KIND, Tree

_ENERGY_NAMES = {
    "Agreement": "document",
    "Convolutional": "convolutional",
    "Cooccurrence": "cooccurrence",
    "MLP": "mlp",
    "Pooled": "pooled",
    "Quadratic": "quadratic",
}


def upgrade_file(description: Description, arrays: Arrays) -> Tree:
    """Return the tree of the pipeline that a file of format 1 describes.

    A `UserObject` in place of a parameter, a stage or an energy is kept as it is.
    """
    upgrades = {"MultiLabelClassifier": _label_set_pipeline, "SequenceTagger": _sequence_pipeline}
    return upgrades[description["estimator"]](description, dict(arrays))


def upgrade_energy(energy: Tree) -> Tree:
    """Return the tree of a built-in energy, which format 1 named by its class."""
    if not isinstance(energy, dict):
        return energy
    return {KIND: "energy", "name": _ENERGY_NAMES[energy["name"]], "arguments": energy["arguments"]}


def _label_set_pipeline(description: Description, arrays: Arrays) -> Tree:
    fitted, model, ensemble = description["fitted"], description["model"], description["ensemble"]
    num_states = model["num_states"]
    require(num_states == 2, f"a label has 2 states, and not {num_states!r:.40}")
    preprocessor = _row_preprocessor(description["features"], arrays)
    stack = None if ensemble is None else upgrade_ensemble(ensemble, arrays)
    decoder = upgrade_record(description["decoder"], arrays)
    scaler = _scaler(model, arrays)
    return {
        KIND: "label-sets",
        "params": _params(description["parameters"]),
        "preprocessor": preprocessor,
        "stack": stack,
        "model": {
            KIND: "label-set-model",
            "scaler": scaler if stack is None else None,  # After a stack it was never applied.
            **_model_parts(model, arrays),
        },
        "decoder": decoder,
        "label_names": fitted["label_names_"],
        "labels_are_named": fitted["_labels_named"],
        "metric": fitted["_metric"],
        "history": fitted["history_"],
    }


def _row_preprocessor(features: Description, arrays: Arrays) -> Tree:
    names, width, texts = features["names"], features["width"], features["texts"]
    notation = features.get("notation", [])
    if features.get("untouched"):  # Only a pickle has this.
        return {KIND: "passthrough-preprocessor", "names": names, "num_columns": width}
    if "columns" in features:
        encoder = upgrade_table_encoder(features["columns"], take_arrays(arrays, "columns."))
        require(texts is None and width == len(encoder["columns"]), "the columns are miscounted")
        state = {"names": names, "encoder": encoder, "notation": notation}
        return {KIND: "table-preprocessor", **state}
    if texts is not None:
        require(width is None, "the model takes both texts and numbers")
        encoder = upgrade_text_encoder(texts, take_arrays(arrays, "texts."))
        kind = "picture-preprocessor" if texts["kind"] == "pictures" else "text-preprocessor"
        return {KIND: kind, "names": names, "encoder": encoder}
    return {
        KIND: "matrix-preprocessor",
        "names": names,
        "num_columns": width,
        "means": arrays.pop("features.usual", None),
        "notation": notation,
    }


def _sequence_pipeline(description: Description, arrays: Arrays) -> Tree:
    fitted, model = description["fitted"], description["model"]
    tagging = description.get("tagging", {})  # The first taggers took arrays, and had no scheme.
    encoder = _token_encoder(tagging, arrays)
    scaler = _scaler(model, arrays)
    if encoder is None:
        read, given = model["num_features"], fitted["n_features_in_"]
        require(read == given, f"the model reads {read} features, but is given {given!r:.40}")
    tagset = {
        KIND: "tagset",
        "tags": fitted["_tags"],
        "scheme": tagging.get("scheme"),
        "expanded": tagging.get("expanded", False),
    }
    return {
        KIND: "sequences",
        "params": _params(description["parameters"]),
        "model": {
            KIND: "sequence-model",
            "tagset": tagset,
            "scaler": scaler if encoder is None else None,  # Beside an encoder it was empty.
            "encoder": encoder,
            **_model_parts(model, arrays),
        },
        "feature_names": fitted["_feature_names"],
        "expects_documents": bool(tagging.get("documents")),
        "segmenter": {KIND: "segmenter"},
        "tag_names": None,
        "metric": fitted.get("_metric", "accuracy"),
        "history": fitted["history_"],
        "tag_column": fitted.get("_tag_column"),
        "decision": {KIND: "tag-decision"},
        "calibrator": {KIND: "confidence-calibrator"},
    }


def _token_encoder(tagging: Description, arrays: Arrays) -> Tree:
    """Return the tree of a tagger's encoder, or None if it takes arrays."""
    encoder, input_kind = None, "arrays"
    if saved := tagging.get("encoder"):
        encoder_arrays = take_arrays(arrays, "encoder.")
        encoder = upgrade_token_encoder(saved["kind"], saved["own"], encoder_arrays)
        input_kind = "features" if saved["kind"] == "features" else "tokens"
    takes = tagging.get("takes", "arrays")
    require(takes == input_kind, f"the model takes {takes!r:.40}, but its encoder {input_kind}")
    return encoder


def _params(parameters: Description) -> Tree:
    recipe = parameters["recipe"]
    if isinstance(recipe, dict):
        recipe = {KIND: "recipe", **recipe, "stages": _stages(recipe["stages"])}
    return {**parameters, "recipe": recipe, "energy": upgrade_energy(parameters["energy"])}


def _scaler(model: Description, arrays: Arrays) -> Tree:
    centre, spread = arrays.pop("scaler.centre"), arrays.pop("scaler.spread")
    declared = model["num_features"]
    require(
        declared == len(spread),
        f"the model reads {declared!r:.40} features, but its scaler has {len(spread)}",
    )
    state = {"is_sparse": model["is_sparse"], "limit": None, "centre": centre, "spread": spread}
    return {KIND: "scaler", **state}


def _model_parts(model: Description, arrays: Arrays) -> Tree:
    """Return what every model's state has. The arrays that no other part took are its weights."""
    edges = arrays.pop("graph")
    return {
        "graph": {"num_nodes": model["num_nodes"], "edges": edges},
        "stages": _stages(model["stages"]),
        "energy": upgrade_energy(model["energy"]),
        "weights": arrays,
    }


def _stages(stages: list[Tree]) -> list[Tree]:
    return [{KIND: "stage", **stage} if isinstance(stage, dict) else stage for stage in stages]
