"""The default: each word as it is written and in lower case, its shape and its affixes.

Each digit is read as 0, which carries over to numbers that training never saw. Where the tags
depend on the digits, as with 404 and 200, the feature also counts as it is written.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.tokens.bags import Bags, WindowTagger, check_counts, commonest
from gspen.encoders.tokens.contract import Indices, Shape, Text, TokenEncoder
from gspen.encoders.tokens.folding import informative_forms
from gspen.encoders.tokens.spelling import Spelling
from gspen.errors import InputError
from gspen.kernels import hashing
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, require
from gspen.storage.state import State


class Lexical(TokenEncoder):
    """`keys` are the features' hashes. `counts` counts a word once per document that has it.

    A model reads only the features that its `keys` list, so a new kind changes no saved model.
    """

    kind = "lexical"

    def __init__(self, keys: NDArray[np.uint64], counts: Indices) -> None:
        self.keys, self.counts = keys, counts
        self._table = hashing.index(keys)

    @classmethod
    def fit(cls, text: Text, source: str, device: torch.device) -> Self:
        if source:
            raise InputError(f"encoder 'lexical' takes nothing after a colon; got {source!r}")
        spelling = Spelling.of(text.tokens)
        firsts = hashing.first_alike(spelling.words.astype(np.uint64), text.extents.documents)
        starts = np.repeat(text.extents.documents.cumsum(), text.extents.documents)
        starts -= np.repeat(text.extents.documents, text.extents.documents)
        documents = np.bincount(spelling.words[starts + firsts == np.arange(len(firsts))])
        all_keys = _without_idle_digits(spelling, text).all_keys()
        words, features = all_keys.nonzero()
        keys, owners = np.unique(all_keys[words, features], return_inverse=True)
        counts = np.bincount(owners, documents[words]).astype(np.int64)
        whole_words = [spelling.keys[:, hashing.LOWER], spelling.digit_keys[:, hashing.LOWER]]
        kept = commonest(counts, np.isin(keys, whole_words))
        return cls(keys[kept], counts[kept])

    def transform(self, text: Text, runtime: Runtime, *, cache: bool = False) -> Bags:
        return self.bags(Spelling.of(text.tokens))

    def bags(self, spelling: Spelling) -> Bags:
        all_keys = spelling.all_keys()
        columns = hashing.find(self._table, self.keys, all_keys.ravel())
        known = columns >= 0
        starts = np.append(0, known.reshape(all_keys.shape).sum(1).cumsum())
        entries = np.ones(starts[-1], np.float32), columns[known], starts
        return Bags(sparse.csr_array(entries, (len(starts) - 1, len(self.keys))), spelling.words)

    def network(self, shape: Shape) -> WindowTagger:
        return WindowTagger(self.counts, shape)

    def get_state(self) -> State:
        return {"keys": self.keys, "counts": self.counts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        # The constructor builds a hash table of the keys, so they cannot wait for `check`.
        keys, counts = state["keys"], state["counts"]
        check_counts(counts)
        check_array("the encoder's keys", keys, np.uint64, len(counts))
        require((keys[1:] > keys[:-1]).all(), "the encoder's keys are not distinct and in order")
        return cls(keys, counts)


def _without_idle_digits(spelling: Spelling, text: Text) -> Spelling:
    """Return the spelling with 0 for each written feature that says nothing about the tags."""
    numeric = np.flatnonzero(np.count_nonzero(spelling.digit_keys, axis=1)[spelling.words])
    written, folded = (
        keys[spelling.words[numeric]] for keys in (spelling.digit_keys, spelling.keys)
    )
    rows, features = written.nonzero()
    kept = informative_forms(written[rows, features], folded[rows, features], numeric[rows], text)
    return spelling._replace(digit_keys=spelling.digit_keys * np.isin(spelling.digit_keys, kept))
