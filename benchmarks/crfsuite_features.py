"""The features that the benchmarks give CRFsuite."""

import re

RUNS = re.compile(r"(.)\1+")


def outline(word):
    marks = (
        "X" if c.isupper() else "x" if c.islower() else "0" if c.isdigit() else c for c in word
    )
    return RUNS.sub(r"\1", "".join(marks))


def described(tokens):
    """A word with its affixes and shape, and the words and shapes two to each side."""
    words, shapes, rows = [token.lower() for token in tokens], list(map(outline, tokens)), []
    for at, word in enumerate(words):
        row = {"bias": 1.0, "word": word, "shape": shapes[at]}
        for size in (1, 2, 3, 4):
            row[f"prefix {size}"], row[f"suffix {size}"] = word[:size], word[-size:]
        for step in (-2, -1, 1, 2):
            if 0 <= at + step < len(tokens):
                row[f"word {step}"], row[f"shape {step}"] = words[at + step], shapes[at + step]
            else:
                row[f"nothing {step}"] = True
        rows.append(row)
    return rows
