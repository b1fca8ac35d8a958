"""From an estimator that release 0.1 pickled to what `Estimator.__getstate__` gives today.

Such a pickle holds the estimator's attributes, with its private parts as attribute bags (see
`old_modules`). They are described as its model file would have been, and upgraded as that is. A bag
is read through `vars`, since a class of today may have a property by the name of an old attribute.
"""

from typing import Any

from gspen.storage.migration.files import upgrade_energy, upgrade_file
from gspen.storage.migration.layout import Arrays, Description, with_prefix
from gspen.storage.migration.pickled_encoders import (
    describe_table_encoder,
    describe_text_encoder,
    describe_token_encoder,
)
from gspen.storage.migration.records import RECORD_CLASSES
from gspen.storage.state import State, Tree, UserObject, to_tree

_PARAMETERS = ("model", "recipe", "encoder", "energy", "random_state")
_NEW_TAGGER_PARAMETERS = {
    "tokenizer": "auto",
    "gazetteers": None,
    "rules": None,
    "entity_ratio": None,
}
_CACHED_FIELDS = ("by_label",)


def upgrade_pickle(state: State) -> State:
    """Return the state of format 2. Parameters and the user's own attributes stay as they are."""
    attributes = dict(state)
    upgraded, device = {}, "cpu"
    if "_model" in attributes and "_reader" in attributes:
        device = _device(attributes["_model"])
        describe = _describe_tagger if "_tagset" in attributes else _describe_classifier
        upgraded["pipeline_"] = upgrade_file(*describe(attributes))
    if "scheme" in attributes and "graph" not in attributes:
        attributes = _NEW_TAGGER_PARAMETERS | attributes
    kept = {name: upgrade_energy(_describe_value(name, attributes[name])) for name in attributes}
    return {"format_version": 2, "device": device, "tree": to_tree(kept | upgraded)}


def _describe_classifier(attributes: State) -> tuple[Description, Arrays]:
    """Describe a fitted classifier, and take what its fit has set out of `attributes`."""
    model, arrays = _describe_model(attributes.pop("_model"))
    features, feature_arrays = _describe_features(attributes.pop("_reader"))
    rules = vars(attributes.pop("_rules"))["listed"]
    parameters = _describe_parameters(attributes, "base", "metric", "graph")
    fitted = "label_names_", "history_", "_labels_named", "_metric"
    description = {
        "estimator": "MultiLabelClassifier",
        "parameters": parameters | {"rules": rules or None},
        "fitted": {name: attributes.pop(name) for name in fitted},
        "model": model,
        "features": features,
        "ensemble": _describe_record(attributes.pop("_ensemble")),
        "decoder": _describe_record(attributes.pop("_decoder")),
    }
    return description, arrays | feature_arrays


def _describe_tagger(attributes: State) -> tuple[Description, Arrays]:
    """Describe a fitted tagger, and take what its fit has set out of `attributes`."""
    model, arrays = _describe_model(attributes.pop("_model"))
    reader, tagset = vars(attributes.pop("_reader")), vars(attributes.pop("_tagset"))
    tagging = {
        "scheme": tagset["scheme"],
        "expanded": tagset["expanded"],
        "takes": reader["takes"],
        "documents": reader["documents"],
    }
    if reader["encoder"] is not None:
        tagging["encoder"], encoder_arrays = describe_token_encoder(reader["encoder"])
        arrays |= with_prefix("encoder.", encoder_arrays)
    fitted = "n_features_in_", "history_", "_feature_names", "_tags", "_metric", "_tag_column"
    description = {
        "estimator": "SequenceTagger",
        "parameters": _describe_parameters(attributes, "scheme"),
        "fitted": {name: attributes.pop(name) for name in fitted if name in attributes},
        "model": model,
        "tagging": tagging,
    }
    return description, arrays


def _describe_parameters(attributes: State, *task_parameters: str) -> Description:
    names = *_PARAMETERS, *task_parameters
    return {name: _describe_value(name, attributes[name]) for name in names}


def _describe_value(name: str, value: object) -> Tree:
    """Describe an attribute that the user set. Only `gspen.load` left a bag there, in `energy`."""
    if (type(value).__module__, type(value).__name__) == ("gspen.training.saving", "BuiltIn"):
        return vars(value)
    return UserObject(value, name)


def _describe_features(reader: object) -> tuple[Description, Arrays]:
    fields = vars(reader)
    description = {key: fields[key] for key in ("width", "names", "untouched", "texts")}
    description["notation"] = list(fields["notation"])
    arrays = {} if fields["usual"] is None else {"features.usual": fields["usual"]}
    for key, describe in (("texts", describe_text_encoder), ("columns", describe_table_encoder)):
        if fields[key] is not None:
            description[key], encoder_arrays = describe(fields[key])
            arrays |= with_prefix(f"{key}.", encoder_arrays)
    return description, arrays


def _describe_record(value: object) -> Tree:
    """Describe the ensemble, the decoder or a value within them. Arrays stay in their place."""
    if isinstance(value, list):
        return [_describe_record(item) for item in value]
    name = type(value).__name__
    if name not in RECORD_CLASSES:
        return value
    fields = {key: field for key, field in vars(value).items() if key not in _CACHED_FIELDS}
    if name == "Foreign":
        parts = fields["parts"]
        fields["parts"] = [[labels, UserObject(base, "base classifier")] for labels, base in parts]
    return {"kind": name, "fields": {key: _describe_record(fields[key]) for key in fields}}


def _describe_model(model: object) -> tuple[Description, Arrays]:
    """Describe a model. Its stages and its energy, built in or not, are live objects."""
    fields = vars(model)
    modules = dict(fields["_modules"])
    # Torch keeps an energy among the modules only if it is one.
    energy = modules.pop("energy", fields.get("energy"))
    arrays = {"graph": fields["graph"].edges.numpy(), **_weights_by_module(modules)}
    description = {
        "num_features": len(arrays["scaler.spread"]),
        "is_sparse": bool(vars(modules["scaler"])["is_sparse"]),
        "num_nodes": fields["graph"].num_nodes,
        "num_states": fields["num_states"],
        "stages": [UserObject(stage, "stage") for stage in fields["stages"]],
        "energy": None if energy is None else UserObject(energy, "energy"),
    }
    return description, arrays


def _weights_by_module(modules: dict[str, Any]) -> Arrays:
    """Return what `state_dict` would, for torch modules that may be mere bags."""
    weights = {}
    for module_name, module in modules.items():
        if module is None:
            continue
        fields = vars(module)
        for name, tensor in (fields["_parameters"] | fields["_buffers"]).items():
            if tensor is not None and name not in fields["_non_persistent_buffers_set"]:
                weights[f"{module_name}.{name}"] = tensor.numpy(force=True)
        weights |= with_prefix(f"{module_name}.", _weights_by_module(fields["_modules"]))
    return weights


def _device(model: object) -> str:
    """Return where the tensors were unpickled, which `torch.load`'s `map_location` may change."""
    scaler = vars(model)["_modules"]["scaler"]
    return str(vars(scaler)["_buffers"]["spread"].device)
