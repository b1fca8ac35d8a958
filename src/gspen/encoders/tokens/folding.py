"""Where it loses something to fold a token's digits or case away.

In most text one number is as good as another, and a feature for each would only be memorised.
So a written form is kept just where the training tags depend on it.
"""

import numpy as np
from scipy import sparse

from gspen.encoders.tokens.base import TokenizedText
from gspen.matrices import Doubles, Indices

_RADIUS = 2
_MIN_TOTAL_GAIN = 10.0  # In nats, over all of a form's tokens.
_MIN_MEAN_GAIN = 0.5  # In nats a token. Telling two equally common tags apart gains 0.69.


def informative_forms(
    written: np.ndarray, folded: np.ndarray, positions: Indices, text: TokenizedText
) -> np.ndarray:
    """Return the written forms that predict tags better than their folded forms do.

    Token `positions[i]` of `text` has the forms `written[i]` and `folded[i]`. A form's gain is the
    log-likelihood ratio. For a token's own tag it must be large in total or on average; for a
    neighbour's it must be both. Without tags, every form is returned.
    """
    forms, first_uses, form_ids = np.unique(written, return_index=True, return_inverse=True)
    if text.tags is None or not len(forms):
        return forms
    _, folded_id_of_form = np.unique(folded[first_uses], return_inverse=True)
    sentence_lengths = text.lengths.sentences
    sentence_of_token = np.repeat(np.arange(len(sentence_lengths)), sentence_lengths)

    kept = np.zeros(len(forms), bool)
    for offset in range(-_RADIUS, _RADIUS + 1):
        neighbours = (positions + offset).clip(0, len(sentence_of_token) - 1)
        exists = neighbours == positions + offset
        in_sentence = sentence_of_token[neighbours] == sentence_of_token[positions]
        known = exists & in_sentence & (text.tags[neighbours] >= 0)
        gains = _gains(form_ids[known], text.tags[neighbours[known]], folded_id_of_form)
        counts = np.bincount(form_ids[known], minlength=len(forms))
        large_in_total = gains > _MIN_TOTAL_GAIN
        large_on_average = gains > _MIN_MEAN_GAIN * counts
        if offset == 0:
            kept |= large_in_total | large_on_average
        else:
            kept |= large_in_total & large_on_average
    return forms[kept]


def _gains(form_ids: Indices, tags: Indices, folded_id_of_form: Indices) -> Doubles:
    """Return for each written form the log-likelihood that it gains over its folded form."""
    num_forms = len(folded_id_of_form)
    if not len(tags):
        return np.zeros(num_forms)
    ratios = _tag_shares(form_ids, tags) / _tag_shares(folded_id_of_form[form_ids], tags)
    return np.asarray(np.bincount(form_ids, np.log(ratios), num_forms), np.float64)


def _tag_shares(ids: Indices, tags: Indices) -> Doubles:
    """Return for each token the share of those with its id that also have its tag."""
    counts = sparse.csr_array((np.ones(len(ids)), (ids, tags)))
    return counts[ids, tags] / np.bincount(ids)[ids]
