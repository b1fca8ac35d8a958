"""From the tags or spans that a prediction must keep, to the labels that the decoder is given."""

import numpy as np

from gspen.errors import InputError
from gspen.formats.tokens.character_spans import quote_span
from gspen.matrices import Indices
from gspen.regions import UNKNOWN
from gspen.schemes import grammar_of, legal_moves
from gspen.sequence.corpus import Corpus, sentence_starts
from gspen.sequence.tagset import Tagset
from gspen.sequence.targets import TagTargets
from gspen.sequence.texts import TextSpans, token_ranges


def labels_of_tags(known: object, corpus: Corpus, lengths: Indices, tagset: Tagset) -> Indices:
    """Return a label per position, from something like y that has None for the open tags."""
    targets = TagTargets.of(known, "known", corpus, lengths)
    codes = targets.recoded(tagset.tags)

    def fault(position: int, cause: str) -> InputError:
        sentence = int(np.searchsorted(lengths.cumsum(), position, side="right"))
        place = (
            f"{corpus.locate(sentence, 'known')}, position {position - lengths[:sentence].sum()}"
        )
        return InputError(f"{place}: the tag {targets.tags[targets.codes[position]]!r} {cause}")

    if len(unseen := np.flatnonzero(codes == len(tagset.tags))):
        raise fault(unseen[0], "is not among those of training")
    if (position := _first_illegal(codes, lengths, tagset)) is not None:
        raise fault(position, f"cannot stand there under the scheme {tagset.scheme}")
    return tagset.labels(codes, sentence_starts(lengths))


def labels_of_spans(spans: TextSpans, corpus: Corpus, tagset: Tagset) -> Indices:
    """Return a label per token of texts that were cut at these spans. The rest are open."""
    assert corpus.texts is not None
    if tagset.scheme is None or not (tagset.expanded or grammar_of(tagset.scheme) == "BIOES"):
        raise InputError(
            "known spans need a tagger whose states mark both ends of a span; train it with "
            "scheme='BIOES', or give lists of tokens and their known tags"
        )
    state_of_name = {name: state for state, name in enumerate(tagset.states)}
    labels = np.full(sum(map(len, corpus.sentences)), UNKNOWN)
    first_token = first_sentence = 0
    for text, text_spans in zip(corpus.texts, spans, strict=True):
        for span, tokens, _ in token_ranges(text, text_spans or ()):
            roles = "S" if len(tokens) == 1 else "B" + "I" * (len(tokens) - 2) + "E"
            names = [tagset.spelling.format(role, span.type) for role in roles]
            states = [state_of_name.get(name, -1) for name in names]
            if not tokens or min(states) < 0 or (tagset.tag_of_state[:, states] < 0).all(0).any():
                raise InputError(
                    f"{corpus.locate_example(first_sentence, 'known')}: the model has no tags for "
                    f"the span {quote_span(span, text[0].text or '')}, as training had none like it"
                )
            labels[first_token + tokens.start : first_token + tokens.stop] = states
        first_token += sum(len(sentence.tokens) for sentence in text)
        first_sentence += len(text)
    return labels


def _first_illegal(codes: Indices, lengths: Indices, tagset: Tagset) -> int | None:
    """Return the first known position that no legal path through the earlier ones can have."""
    if tagset.scheme is None:
        return None
    moves = legal_moves(list(map(str, tagset.tags)), tagset.scheme)
    for stop, length in zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True):
        known = np.flatnonzero(codes[stop - length : stop] >= 0) + stop - length
        if not len(known):
            continue
        reachable = moves.first
        for position in range(stop - length, stop):
            possible = reachable & moves.last if position == stop - 1 else reachable
            if codes[position] >= 0:
                possible = possible & (np.arange(len(possible)) == codes[position])
            if not possible.any():
                return int(max(known[known <= position], default=known[0]))
            reachable = np.any(moves.between[possible], axis=0)
    return None
