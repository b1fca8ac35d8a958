"""What the model file of format 1 would have held for a pickled encoder, read from its bag."""

import json
from collections.abc import Iterable

import numpy as np

from gspen.storage.migration.layout import Arrays, Description, with_prefix

_KINDS = {
    "Attributes": "features",
    "BilstmCnn": "bilstm-cnn",
    "Composed": "composed",
    "FineTuned": "fine-tune",
    "Flair": "flair",
    "Frozen": "frozen",
    "Lexical": "lexical",
    "Listed": "listed",
    "Pictures": "pictures",
    "Pretrained": "pretrained",
    "SentenceEncoder": "sentence-transformers",
    "Tfidf": "tfidf",
}


def describe_text_encoder(encoder: object) -> tuple[Description, Arrays]:
    """Describe an encoder of texts or of pictures."""
    kind, fields = _kind(encoder), vars(encoder)
    if kind == "tfidf":
        words, grams = _lines(fields["words"]), _lines(fields["grams"])
        return {"kind": kind}, {"words": words, "grams": grams, "idf": fields["idf"]}
    description, arrays = _describe_reference(encoder)
    return {"kind": kind, **description}, arrays


def describe_table_encoder(encoder: object) -> tuple[Description, Arrays]:
    """Describe a table's columns, and the encoders of its texts."""
    fields = vars(encoder)
    texts = []
    arrays: Arrays = {}
    for index, (name, text_encoder) in enumerate(fields["texts"].items()):
        description, text_arrays = describe_text_encoder(text_encoder)
        texts.append([name, description])
        arrays |= with_prefix(f"{index}.", text_arrays)
    return {"columns": [vars(column) for column in fields["columns"]], "texts": texts}, arrays


def describe_token_encoder(encoder: object) -> tuple[Description, Arrays]:
    """Describe a tagger's encoder."""
    kind, fields = _kind(encoder), vars(encoder)
    description: Description = {}
    if kind == "lexical":
        arrays = {"keys": fields["keys"], "counts": fields["counts"]}
    elif kind == "features":
        names = _utf8(json.dumps(list(fields["columns"])))
        arrays = {"names": names, "counts": fields["counts"], "scales": fields["scales"]}
    elif kind == "flair":
        description = {"names": fields["names"], "files": fields["files"]}
        arrays = {"fingerprint": fields["fingerprint"]}
    elif kind == "bilstm-cnn":
        vectors, arrays = _describe_word_vectors(fields["vectors"])
        description = {
            "characters": list(fields["characters"]),
            "words": list(fields["words"]),
            "num_common": fields["num_common"],
            "forms": list(fields.get("forms", [])),
            "vectors": vectors,
        }
    else:
        description, arrays = _describe_reference(fields["reference"])
    return {"kind": kind, "own": description}, arrays


def _describe_word_vectors(vectors: object) -> tuple[Description, Arrays]:
    kind, fields = _kind(vectors), vars(vectors)
    if kind == "listed":
        words = _utf8("\n".join(fields["rows"]))
        return {"kind": kind}, {"vector_words": words, "vectors": fields["table"]}
    description, arrays = _describe_reference(fields["reference"])
    arrays |= {"centre": fields["centre"], "projection": fields["projection"]}
    return {"kind": kind, **description}, arrays


def _describe_reference(reference: object) -> tuple[Description, Arrays]:
    fields = vars(reference)
    description = {key: fields.get(key) for key in ("name", "folder", "commit")}
    return description, {"fingerprint": fields["fingerprint"]}


def _kind(bag: object) -> str:
    return _KINDS[type(bag).__name__]


def _lines(terms: Iterable[str]) -> np.ndarray:
    return _utf8("".join(f"{term}\n" for term in terms))


def _utf8(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
