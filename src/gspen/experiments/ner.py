"""Named entities in CoNLL-2003 (Tjong Kim Sang and De Meulder 2003): Struct, then with GSPEN."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gspen.base.params import FitData
from gspen.encoders.tokens import find_encoder
from gspen.errors import InputError
from gspen.experiments.ablations import fit_together
from gspen.experiments.study import Figures, Findings, Study, checksum, percent
from gspen.formats import read
from gspen.runtime import Runtime
from gspen.sequence.params import SequenceParams
from gspen.sequence.token_recipes import token_recipe
from gspen.tables import table

_ENCODERS = ("lexical", "bilstm-cnn:google-bert/bert-base-cased", "FacebookAI/roberta-base")
_MODELS = ("struct", "gspen")
_FILES = ("eng.train", "eng.testa", "eng.testb")
_TRAINING_SENTENCES = 14_041
_QUICK_DOCUMENTS = 4
_HAS_SEEN_THE_ANSWERS = re.compile(r"conll|(?<![a-z])ner(?![a-z])", re.IGNORECASE)

_PUBLISHED = {
    "BiLSTM-CNN-CRF, published": ("94.88 ± 0.18 / 91.37 ± 0.04", "94.97 ± 0.16 / 91.51 ± 0.17"),
    "Flair embeddings, published": ("95.88 ± 0.10 / 92.79 ± 0.08", "95.96 ± 0.08 / 92.69 ± 0.17"),
}


class _Documents(NamedTuple):
    X: Sequence[object]
    y: Sequence[object]


def reproduce(study: Study) -> Findings:
    """Compare the two models with each encoder. A default one that cannot be had is skipped."""
    encoders = study.encoders or (_ENCODERS[:1] if study.quick else _ENCODERS)
    for encoder in encoders:
        _check_not_trained_on_entities(encoder)
    paths = [study.find("conll2003", name) for name in _FILES]
    splits = [_read_documents(path, study.quick) for path in paths]

    f1 = {}
    notes = []
    for encoder in encoders:
        recipe = token_recipe(find_encoder(encoder)[0].kind, _TRAINING_SENTENCES)
        settings = encoder, checksum(paths), recipe
        try:
            runs = study.run_seeds(
                f"ner {encoder}", settings, partial(_train_and_test, encoder, splits)
            )
        except InputError as error:
            if study.encoders or encoder == _ENCODERS[0]:
                raise
            notes.append(f"Not run: {error}")
            continue
        f1[encoder] = {
            model: {split: [run[model][split] for run in runs] for split in ("validation", "test")}
            for model in _MODELS
        }
    return Findings({"f1": f1}, "\n\n".join([_f1_table(f1), *notes]))


def _check_not_trained_on_entities(encoder: str) -> None:
    last_name = re.split(r"[/\\]", encoder.rstrip("/\\"))[-1]
    if _HAS_SEEN_THE_ANSWERS.search(last_name):
        raise InputError(f"by its name, encoder {encoder!r} was already trained on entities")


def _read_documents(path: Path, quick: bool) -> _Documents:
    data = read(path)
    count = _QUICK_DOCUMENTS if quick else None
    return _Documents(data.X[:count], list(data.y[:count]))


def _train_and_test(encoder: str, splits: list[_Documents], seed: int) -> Figures:
    training, validation, test = splits
    data = FitData(training.X, training.y, X_val=validation.X, y_val=validation.y)
    variants = {
        model: SequenceParams(model=model, encoder=encoder, random_state=seed) for model in _MODELS
    }
    figures = {}
    for model, pipeline in fit_together(variants, data, Runtime(verbose=True)):
        history = pipeline.history
        figures[model] = {
            "validation": [stage["score"] for stage in history if stage["kept"]][-1],
            "test": pipeline.evaluate(test.X, test.y)["f1"],
            "stages": [{"part": stage["part"], "score": stage["score"]} for stage in history],
        }
    return figures


def _f1_table(f1: Figures) -> str:
    def cell(scores: dict[str, list[float]]) -> str:
        return f"{percent(scores['validation'], 2)} / {percent(scores['test'], 2)}"

    rows = [[encoder, *(cell(f1[encoder][model]) for model in _MODELS)] for encoder in f1]
    rows += [[name, *published] for name, published in _PUBLISHED.items()]
    return table(["entity F1, validation / test", "Struct", "with GSPEN"], rows)
