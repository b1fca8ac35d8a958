"""Small generated corpora of tokens."""

import numpy as np

from gspen import Document, Recipe, Stage

_CUES = {"PER": ("Mr", "said"), "LOC": ("in", "today")}
_RECURRING = [letter.upper() + 5 * letter for letter in "abcdefgh"]


def _name(rng):
    return "".join(rng.choice(list("abcdefghijklmnop"), 6)).title()


def news(count=40, seed=0):
    """Documents with two invented names each, in BIO. Only a name's first mention has a cue."""
    rng, X, y = np.random.default_rng(seed), [], []
    for _ in range(count):
        sentences = []
        for kind in rng.choice(list(_CUES), 2):
            name, (before, after) = [_name(rng) for _ in range(rng.integers(1, 3))], _CUES[kind]
            tags = [f"B-{kind}", f"I-{kind}"][: len(name)]
            sentences.append(([before, *name, after], ["O", *tags, "O"]))
            sentences.append((["we", "like", *name, "."], ["O", "O", *tags, "O"]))
        X.append(Document(tokens for tokens, _ in sentences))
        y.append([tags for _, tags in sentences])
    return X, y


def cued_news(count=40, seed=0):
    """The same with only the sentences that have a cue, so that every tag can be learnt."""
    X, y = news(count, seed)
    return [Document(document[::2]) for document in X], [tags[::2] for tags in y]


def recurring_news(count=40, seed=0):
    """The same with eight names that recur as either kind, so that their spelling tells nothing."""
    rng, (X, y) = np.random.default_rng(seed), news(count, seed)
    renamed = []
    for document in X:
        invented = [*document[0][1:-1], *document[2][1:-1]]
        names = dict(zip(invented, rng.permutation(_RECURRING).tolist(), strict=False))
        renamed.append(Document([names.get(word, word) for word in words] for words in document))
    return renamed, y


def token_recipe(*, folds=0, scores=None, energy=None):
    common = {"learning_rate": 0.05, "batch_size": 32, "epochs": 2, "folds": folds}
    energy = {"network": "document", "loss": "marginal", "max_iter": 1, **common, **(energy or {})}
    stages = (
        Stage(part="scores", **{**common, "hidden": (16,), "epochs": 4, **(scores or {})}),
        Stage(part="edges", network="shared", **common),
        Stage(part="energy", **energy),
    )
    return Recipe(stages=stages, selective=False)


def sentences_of(documents):
    return [sentence for document in documents for sentence in document]


def write_news(path, count, seed=0):
    blocks = []
    for document, tags in zip(*news(count, seed), strict=True):
        rows = ("".join(map("{} {}\n".format, *each)) for each in zip(document, tags, strict=True))
        blocks += ["-DOCSTART- O\n", *rows]
    path.write_text("\n".join(blocks))
