"""Whether the parts of a model file fit each other, so that prediction can trust them."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from gspen.encoders.text_tfidf import Tfidf
from gspen.encoders.tokens.attributes import Attributes
from gspen.encoders.tokens.bags import LIGHT
from gspen.encoders.tokens.bilstm_cnn import BilstmCnn
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.word_vectors import Composed, Listed
from gspen.energies.documents import Agreement
from gspen.energies.labels import Cooccurrence
from gspen.estimators.classifier import Classifier
from gspen.estimators.integrity_blend import check_decoder, check_ensemble
from gspen.estimators.tagger import Tagger
from gspen.estimators.tagger_training import check_networks
from gspen.graph import Graph
from gspen.metrics import METRICS
from gspen.spans import parse
from gspen.storage.checks import check_array, check_names, check_within, require
from gspen.training.model import Model

_TINY = float(np.finfo(np.float32).smallest_subnormal)


def check_arrays(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """What must hold before anything is built from them."""
    for name, array in arrays.items():
        if name == "scaler.spread":  # It is infinite for a feature that never varied.
            check_within(name, array, _TINY)
        elif array.dtype.kind == "f":
            require(np.isfinite(array).all(), f"{name} holds NaN or infinity")
        if name.endswith(".fingerprint"):
            require(array.ndim == 1 and array.dtype.kind == "f", f"{name} is not a vector")

    encoder = description.get("tagging", {}).get("encoder")
    if not encoder or encoder["kind"] not in LIGHT:
        return
    check_array("encoder.counts", counts := arrays["encoder.counts"], np.int64, None)
    check_within("encoder.counts", counts, 0, 2**62)
    if encoder["kind"] == Lexical.kind:
        check_array("encoder.keys", keys := arrays["encoder.keys"], np.uint64, len(counts))
        require((keys[1:] > keys[:-1]).all(), "encoder.keys are not distinct and in order")
    else:
        check_array("encoder.scales", arrays["encoder.scales"], np.float32, len(counts))
        check_within("encoder.scales", arrays["encoder.scales"], _TINY)


def check_estimator(estimator: Classifier | Tagger) -> None:
    history = estimator.history_
    is_history = isinstance(history, list) and all(isinstance(each, dict) for each in history)
    require(is_history, "the history is not a list of stages")
    if isinstance(estimator, Tagger):
        _check_tagger(estimator)
    else:
        _check_classifier(estimator)


def _check_classifier(classifier: Classifier) -> None:
    model, reader, ensemble = classifier._model, classifier._reader, classifier._ensemble
    labels, width = model.graph.num_nodes, _width(classifier)
    require(model.num_states == 2, f"a label has 2 states, and not {model.num_states!r:.40}")
    check_names("label names", classifier.label_names_, labels)
    require(isinstance(classifier._labels_named, bool), "_labels_named is not true or false")
    require(classifier._metric in METRICS, f"the metric is {classifier._metric!r:.40}")
    if reader.names is not None:
        check_names("feature names", reader.names, reader.width)
    require(not isinstance(model.energy, Agreement), "the document energy is for tokens")
    _check_energy(model)

    blended = model.stages[0].network == "blend"
    require(blended == (ensemble is not None), "the ensemble does not go with the first stage")
    _check_inputs(model, labels if blended else width)
    scaled_width = check_ensemble(ensemble, width, labels) if blended else None
    check_decoder(classifier._decoder, scaled_width, labels)


def _width(classifier: Classifier) -> int:
    """Of the features that the reader gives."""
    width, texts = classifier._reader.width, classifier._reader.texts
    if (columns := classifier._reader.columns) is not None:
        require(texts is None and width == len(columns.columns), "the columns are miscounted")
        plain = sum(column.width for column in columns.columns if column.kind != "text")
        return plain + sum(map(_text_width, columns.texts.values()))
    if texts is None:
        require(type(width) is int and width > 0, f"the number of features is {width!r:.40}")
        return cast(int, width)
    require(width is None, "the model takes both texts and numbers")
    return _text_width(texts)


def _text_width(texts: Any) -> int:
    if not isinstance(texts, Tfidf):
        return len(texts.describe()[1]["fingerprint"])
    check_array("texts.idf", texts.idf, np.float32, None)
    check_within("texts.idf", texts.idf, _TINY)
    _check_columns([*texts.words.values(), *texts.grams.values()], range(len(texts.idf)))
    return len(texts.idf)


def _check_tagger(tagger: Tagger) -> None:
    model, reader, encoder = tagger._model, tagger._reader, tagger._reader.encoder
    require(tagger._metric in ("accuracy", "f1"), f"the metric is {tagger._metric!r:.40}")
    require(isinstance(tagger._tag_column, str | int | None), "the tags' column is not a name")
    takes = "features" if isinstance(encoder, Attributes) else "tokens"
    takes = "arrays" if encoder is None else takes
    require(reader.takes == takes, f"the model takes {reader.takes!r:.40}, but its encoder {takes}")
    _check_tags(tagger)

    check_networks(model.stages, takes)
    require(not isinstance(model.energy, Cooccurrence), "the energy is for label sets")
    require(takes == "tokens" or not isinstance(model.energy, Agreement), "no tokens to agree")
    nodes = model.graph.num_nodes
    is_chain = model.graph.num_edges == nodes - 1 and model.graph == Graph.chain(nodes)
    require(is_chain, "the graph is not a chain")
    _check_energy(model)
    if encoder is None:
        _check_inputs(model, reader.layout.width)
        if reader.layout.names is not None:
            check_names("feature names", reader.layout.names, reader.layout.width)
    elif isinstance(encoder, Attributes):
        _check_columns(encoder.columns.values(), range(len(encoder.counts)))
    elif isinstance(encoder, BilstmCnn):
        _check_columns(encoder.words.values(), range(1, len(encoder.words) + 1))
        first_form = len(encoder.words) + 1
        _check_columns(encoder.forms.values(), range(first_form, first_form + len(encoder.forms)))
        _check_columns(encoder.characters.values(), range(2, len(encoder.characters) + 2))
        _check_vectors(encoder.vectors)


def _check_vectors(vectors: Listed | Composed) -> None:
    if isinstance(vectors, Listed):
        check_array("the word vectors", vectors.table, np.float16, len(vectors.rows), vectors.width)
        _check_columns(vectors.rows.values(), range(len(vectors.table)))
    else:
        fits = vectors.projection.shape == (*vectors.centre.shape, vectors.width)
        require(fits, "the word vectors' projection does not fit their centre")


def _check_tags(tagger: Tagger) -> None:
    tags, tagset = tagger._tags, tagger._tagset
    check_names("tags", tags, None, str | int)
    require(tags and len(set(tags)) == len(tags), "the tags are not distinct")
    require(isinstance(tagset.expanded, bool), "expanded is not true or false")
    if tagset.scheme is None:
        require(not tagset.expanded, "the states are those of spans, but there is no scheme")
        return
    require(tagset.scheme in ("BIO", "BIOES", "IOB1"), f"the scheme is {tagset.scheme!r:.40}")
    require(all(map(parse, tags)), f"not every tag is one of {tagset.scheme}")


def _check_inputs(model: Model, width: int | None) -> None:
    found = len(model.scaler.spread)
    require(found == width, f"the model reads {found} features, but is given {width!r:.40}")


def _check_energy(model: Model) -> None:
    nodes, edges = model.graph.num_nodes, model.graph.num_edges
    fits = getattr(model.energy, "num_nodes", nodes) == nodes
    fits = fits and getattr(model.energy, "num_edges", 0) in (0, edges)
    require(fits, "the energy is for a graph of another size")


def _check_columns(columns: Iterable[int], wanted: range) -> None:
    require(list(columns) == list(wanted), "the vocabulary does not have one entry for each column")
