"""The encoders of format 1. Each was saved as a description and some arrays of its own."""

import json

import numpy as np

from gspen.kernels.terms import hash_strings, plain_numeral
from gspen.storage.checks import check_names
from gspen.storage.migration.layout import Arrays, Description, take_arrays
from gspen.storage.state import KIND, Tree

_PRETRAINED_KINDS = {
    "pictures": "pictures",
    "pretrained": "mean-token-vectors",
    "sentence-transformers": "sentence-transformers",
}


def upgrade_text_encoder(description: Description, arrays: Arrays) -> Tree:
    """Return the tree of an encoder of texts or of pictures."""
    if description["kind"] == "tfidf":
        words, grams = (_text(arrays[key]).split("\n")[:-1] for key in ("words", "grams"))
        return {KIND: "tfidf", **arrays, "words": _vocabulary(words), "grams": _vocabulary(grams)}
    return _reference(description, arrays, _PRETRAINED_KINDS[description["kind"]])


def upgrade_table_encoder(description: Description, arrays: Arrays) -> Tree:
    """Return the tree of a table's columns, and of the encoders of its texts."""
    columns = [
        {
            "name": column["name"],
            "kind": column["kind"],
            "fill_value": column["usual"],
            "has_missing_indicator": column["flagged"],
            "categories": _categories(column["values"]),
            "has_all_categories": column["complete"],
            "second_type": None,
            "convention": "",
        }
        for column in description["columns"]
    ]
    texts = [
        [name, upgrade_text_encoder(encoder, take_arrays(arrays, f"{index}."))]
        for index, (name, encoder) in enumerate(description["texts"])
    ]
    return {KIND: "table-encoder", "columns": columns, "texts": texts}


def upgrade_token_encoder(kind: str, description: Description, arrays: Arrays) -> Tree:
    """Return the tree of a tagger's encoder. The kinds have kept their names."""
    if kind in ("frozen", "fine-tune"):
        return {KIND: kind, "reference": _reference(description, arrays)}
    if kind == "bilstm-cnn":
        vectors = _word_vectors(description["vectors"], arrays)
        state = {"forms": [], **description, "vectors": vectors}
        hashed = {key: _vocabulary(state[key]) for key in ("characters", "words", "forms")}
        return {KIND: kind, **state, **hashed}
    if kind == "features":
        names = _vocabulary(json.loads(arrays["names"].tobytes()))
        return {KIND: kind, **description, **arrays, "names": names, "limit": None}
    return {KIND: kind, **description, **arrays}


def _vocabulary(strings: list[str]) -> Tree:
    """Return the tree of a vocabulary, which format 1 held as its strings."""
    check_names("a vocabulary's entries", strings, None)
    return {KIND: "vocabulary", "keys": hash_strings(strings)}


def _categories(values: list[str]) -> Tree:
    written = _vocabulary(values)
    loose_keys = hash_strings(list(map(plain_numeral, values)))
    return {KIND: "categories", "written": written, "loose_keys": loose_keys}


def _text(utf8: np.ndarray) -> str:
    return utf8.tobytes().decode(errors="surrogatepass")


def _word_vectors(description: Description, arrays: Arrays) -> Tree:
    if description["kind"] == "listed":
        lines = _text(arrays["vector_words"])
        words = _vocabulary(lines.split("\n") if lines else [])
        return {KIND: "listed-vectors", "words": words, "table": arrays["vectors"]}
    return {
        KIND: "composed-vectors",
        "reference": _reference(description, arrays),
        "centre": arrays["centre"],
        "projection": arrays["projection"],
    }


def _reference(description: Description, arrays: Arrays, kind: str = "hub-text-model") -> Tree:
    return {
        KIND: kind,
        "name": description["name"],
        "folder": description["folder"],
        "commit": description.get("commit"),
        "fingerprint": arrays["fingerprint"],
    }
