"""What the positions of a tagger's X hold: tokens, the user's own features, or rows of numbers."""

from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gspen.base.inputs import as_features, column_names
from gspen.encoders.tokens.attributes import TokenFeatures, flatten_features
from gspen.errors import InputError
from gspen.matrices import Indices, Matrix
from gspen.sequence.corpus import Corpus, as_list


class ArrayLayout(NamedTuple):
    """The number and the names of an array's columns, or None where that is not yet settled."""

    width: int | None = None
    names: list[str] | None = None


def detect_input_kind(corpus: Corpus) -> str:
    """Return "tokens", "features" or "arrays", by the first position that holds anything."""
    for sentence in corpus.sentences:
        is_flat = len(getattr(sentence, "shape", (0,))) == 1
        if isinstance(sentence, str | bytes) or not is_flat:
            if not _is_empty(sentence):
                return "arrays"
        elif isinstance(sentence, Iterable):
            for position in sentence:
                if input_kind := _input_kind_of(position):
                    return input_kind
    return "arrays"


def check_tokens(corpus: Corpus) -> tuple[list[str], Indices]:
    """Return all the tokens, and the sentences' lengths."""
    sentences = _as_lists(corpus, "tokens")
    tokens = list(chain.from_iterable(sentences))
    token_types = set(map(type, tokens))
    if not all(issubclass(token_type, str) for token_type in token_types):
        for index, sentence in enumerate(sentences):
            _check_strings(sentence, corpus.locate(index))
    return tokens, _lengths(sentences)


def check_features(corpus: Corpus) -> tuple[list[TokenFeatures], Indices]:
    """Return the names and values of each position's features, and the sentences' lengths."""
    sentences = _as_lists(corpus, "features")
    features = []
    for index, sentence in enumerate(sentences):
        for position, item in enumerate(sentence):
            try:
                features.append(list(flatten_features(item)))
            except InputError as error:
                raise InputError(f"{corpus.locate(index)}[{position}]: {error}") from None
    return features, _lengths(sentences)


def check_arrays(corpus: Corpus, layout: ArrayLayout) -> tuple[Matrix, Indices, ArrayLayout]:
    """Return one matrix of all positions, the sentences' lengths, and the layout they share."""
    width, names = layout
    matrices, lengths = [], []
    for index, sentence in enumerate(corpus.sentences):
        _check_not_text(corpus, index)
        if _is_empty(sentence):
            lengths.append(0)
            continue
        if not _is_finite_array(sentence):  # Slower, but it says what is wrong.
            names = names or column_names(sentence)
            sentence = as_features(sentence, corpus.locate(index), names)
        width = width or sentence.shape[1]
        if sentence.shape[1] != width:
            raise InputError(
                f"{corpus.locate(index)} has {sentence.shape[1]} features per position, not {width}"
            )
        matrices.append(sentence)
        lengths.append(sentence.shape[0])
    return _stack(matrices, width or 0), np.array(lengths, np.int64), ArrayLayout(width, names)


def _input_kind_of(position: object) -> str | None:
    """Return the kind of input that has such a position, or None for an empty list."""
    if isinstance(position, str):
        return "tokens"
    if isinstance(position, Mapping | Set):
        return "features"
    if not isinstance(position, list | tuple):
        return "arrays"
    if not position:
        return None
    # A row of numbers may be held as text.
    holds_names = isinstance(position[0], str) and not all(map(_is_number, position))
    return "features" if holds_names else "arrays"


def _as_lists(corpus: Corpus, content: str) -> list[list[Any]]:
    """Return each sentence as a list. Errors say that it should hold `content`."""
    sentences = corpus.sentences
    if set(map(type, sentences)) <= {list}:
        return sentences
    for index, sentence in enumerate(sentences):
        _check_not_text(corpus, index)
        if len(getattr(sentence, "shape", ())) > 1:
            raise InputError(f"{corpus.locate(index)} is a matrix, but this tagger takes {content}")
    return [
        as_list(sentence, corpus.locate(index), content) for index, sentence in enumerate(sentences)
    ]


def _check_not_text(corpus: Corpus, index: int) -> None:
    if isinstance(corpus.sentences[index], str | bytes):
        raise InputError(
            f"{corpus.locate(index)} is text, but a sequence is a list of tokens, a list of "
            "features or an array; one sentence goes in a list of its own: [['Hello', '!']]"
        )


def _check_strings(sentence: list[Any], location: str) -> None:
    for position, token in enumerate(sentence):
        if isinstance(token, str):
            continue
        message = f"{location}[{position}] is {token!r:.40}, but this tagger takes tokens, as text"
        if isinstance(token, list | tuple):
            message += "; sentences that belong together go in a gspen.Document"
        raise InputError(message)


def _stack(matrices: list[Matrix], width: int) -> Matrix:
    """Return the rows of all the matrices, which are sparse if any of them is."""
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr", dtype=np.float32)
    return np.concatenate([np.empty((0, width)), *matrices], dtype=np.float32)


def _lengths(sentences: list[list[Any]]) -> Indices:
    return np.fromiter(map(len, sentences), np.int64, len(sentences))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except (TypeError, ValueError):
        return False
    return True


def _is_empty(sentence: object) -> bool:
    if hasattr(sentence, "shape"):
        return tuple(sentence.shape[:1]) == (0,)
    return isinstance(sentence, list | tuple) and not sentence


def _is_finite_array(sentence: object) -> bool:
    """Return whether this is a plain NumPy matrix of numbers that float32 can hold."""
    if type(sentence) is not np.ndarray or sentence.ndim != 2 or sentence.dtype.kind not in "fiub":
        return False
    return bool(sentence.size and np.abs(sentence).max() <= np.finfo(np.float32).max)
