"""Named entities in CoNLL-2003 (Tjong Kim Sang and De Meulder 2003): Struct, then with GSPEN."""

import re
from functools import partial
from typing import Any

from gspen.base.params import FitData
from gspen.encoders.tokens import find_encoder
from gspen.errors import InputError
from gspen.experiments.ablations import fit_together
from gspen.experiments.comparison import checksum
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.formats import read
from gspen.runtime import Runtime
from gspen.sequence.params import SequenceParams
from gspen.sequence.token_recipes import token_recipe
from gspen.tables import table

_ENCODERS = ("lexical", "bilstm-cnn:google-bert/bert-base-cased", "FacebookAI/roberta-base")
_MODELS = ("struct", "gspen")
_FILES = ("eng.train", "eng.testa", "eng.testb")
_QUICK_DOCUMENTS = 4
_HAS_SEEN_THE_ANSWERS = re.compile(r"conll|(?<![a-z])ner(?![a-z])", re.IGNORECASE)

_PUBLISHED = {
    "BiLSTM-CNN-CRF, published": ("94.88 ± 0.18 / 91.37 ± 0.04", "94.97 ± 0.16 / 91.51 ± 0.17"),
    "Flair embeddings, published": ("95.88 ± 0.10 / 92.79 ± 0.08", "95.96 ± 0.08 / 92.69 ± 0.17"),
}


def reproduce(study: Study) -> Findings:
    encoders = study.encoders or _ENCODERS[: 1 if study.quick else None]
    for name in encoders:
        if _HAS_SEEN_THE_ANSWERS.search(re.split(r"[/\\]", name.rstrip("/\\"))[-1]):
            raise InputError(f"by its name, encoder {name!r} was already trained on entities")
    paths = [study.find("conll2003", name) for name in _FILES]
    most = _QUICK_DOCUMENTS if study.quick else None
    parts = [(data.X[:most], data.y[:most]) for data in map(read, paths)]

    figures: Figures = {}
    notes = []
    for name in encoders:
        settings = name, checksum(paths), token_recipe(find_encoder(name)[0].kind, 14_041)
        try:
            runs = [
                study.run(f"ner {name} seed {seed}", settings, partial(_run, name, seed, parts))
                for seed in range(study.seeds)
            ]
        except InputError as error:
            if study.encoders or name == _ENCODERS[0]:
                raise
            notes.append(f"Not run: {error}")
            continue
        figures[name] = {
            model: {part: [run[model][part] for run in runs] for part in ("validation", "test")}
            for model in _MODELS
        }

    rows = [
        [name, *(" / ".join(percent(f1, 2) for f1 in each.values()) for each in own.values())]
        for name, own in figures.items()
    ]
    rows += [[name, *published] for name, published in _PUBLISHED.items()]
    text = table(["entity F1, validation / test", "Struct", "with GSPEN"], rows)
    return Findings({"f1": figures}, "\n\n".join([text, *notes]))


def _run(encoder: str, seed: int, parts: list[tuple[Any, Any]]) -> Figures:
    training, validation, test = parts
    settings: dict[str, Any] = {"encoder": encoder, "random_state": seed}
    taggers = {model: SequenceParams(model=model, **settings) for model in _MODELS}
    return {
        model: {
            "validation": [stage for stage in tagger.history if stage["kept"]][-1]["score"],
            "test": tagger.evaluate(*test)["f1"],
            "stages": [{key: each[key] for key in ("part", "score")} for each in tagger.history],
        }
        for model, tagger in fit_together(
            taggers, FitData(*training, None, *validation), Runtime(verbose=True)
        )
    }
