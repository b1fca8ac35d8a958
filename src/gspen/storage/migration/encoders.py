"""The encoders of format 1. Each was saved as a description and some arrays of its own."""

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
        return {KIND: "tfidf", **arrays}
    return _reference(description, arrays, _PRETRAINED_KINDS[description["kind"]])


def upgrade_table_encoder(description: Description, arrays: Arrays) -> Tree:
    """Return the tree of a table's columns, and of the encoders of its texts."""
    columns = [
        {
            "name": column["name"],
            "kind": column["kind"],
            "fill_value": column["usual"],
            "has_missing_indicator": column["flagged"],
            "categories": column["values"],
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
        return {KIND: kind, "forms": [], **description, "vectors": vectors}
    return {KIND: kind, **description, **arrays}


def _word_vectors(description: Description, arrays: Arrays) -> Tree:
    if description["kind"] == "listed":
        return {KIND: "listed-vectors", "words": arrays["vector_words"], "table": arrays["vectors"]}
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
