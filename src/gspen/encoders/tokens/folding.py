"""Where it loses something to fold a token's digits or case away.

In most text one number is as good as another, and a feature for each would only be memorised.
So a written form is kept just where the training tags depend on it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.tokens.contract import Indices, Text

_REACH = 2
_CLEAR = 10.0  # In nats, over all of a form's tokens.
_STRONG = 0.5  # In nats a token. Telling two equally common tags apart gains 0.69.


def informative_forms(
    written: np.ndarray, folded: np.ndarray, places: Indices, text: Text
) -> np.ndarray:
    """Return the written forms that predict tags better than their folded forms do.

    Token `places[i]` of `text` has the forms `written[i]` and `folded[i]`. The measure is the
    log-likelihood ratio. For a token's own tag, a gain that is clear or strong will do; for a
    neighbour's it must be both. Without tags, every form is returned.
    """
    forms, firsts, form_ids = np.unique(written, return_index=True, return_inverse=True)
    if text.tags is None or not len(forms):
        return forms
    parents = np.unique(folded[firsts], return_inverse=True)[1]
    sentence_ids = np.repeat(np.arange(len(text.extents.sentences)), text.extents.sentences)
    kept = np.zeros(len(forms), bool)
    for offset in range(-_REACH, _REACH + 1):
        others = (places + offset).clip(0, len(sentence_ids) - 1)
        same_sentence = (others == places + offset) & (sentence_ids[others] == sentence_ids[places])
        known = same_sentence & (text.tags[others] >= 0)
        gains, counts = _gains(form_ids[known], text.tags[others[known]], parents)
        clear, strong = gains > _CLEAR, gains > _STRONG * counts
        kept |= (clear & strong) if offset else (clear | strong)
    return forms[kept]


def _gains(
    form_ids: Indices, tags: Indices, parents: Indices
) -> tuple[NDArray[np.float64], Indices]:
    """Return for each form the log-likelihood that it gains over its parent, and its count."""
    counts = np.bincount(form_ids, minlength=len(parents))
    if not len(tags):
        return np.zeros(len(parents)), counts
    by_form, by_parent = (_tag_shares(ids, tags) for ids in (form_ids, parents[form_ids]))
    gains = np.bincount(form_ids, np.log(by_form / by_parent), len(parents))
    return np.asarray(gains, np.float64), counts


def _tag_shares(ids: Indices, tags: Indices) -> NDArray[np.float64]:
    """Return for each token the share of those with its id that also have its tag."""
    table = sparse.csr_array((np.ones(len(ids)), (ids, tags)))
    return table[ids, tags] / np.bincount(ids)[ids]
