"""Stand-ins for the modules that pickles of release 0.1 name, where those modules are gone.

A stand-in holds only the classes that were pickled. Most are attribute bags: they have the class's
name and none of its behaviour, and live only until `upgrade_pickle` has read them.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Self

# The private parts of a fitted estimator. Where the module still exists, its class serves as the
# bag, and so must have no `__setstate__` and no `__slots__`.
BAGS = {
    "gspen.decoding.memory": ("Memory", "Neighbours"),
    "gspen.decoding.rules": ("Rules", "_Relation"),
    "gspen.decoding.sizes": ("Sizes",),
    "gspen.encoders.columns": ("Column", "Columns"),
    "gspen.encoders.features": ("Perceptron", "Scaler"),
    "gspen.encoders.hub": ("TextReference",),
    "gspen.encoders.images": ("Pictures",),
    "gspen.encoders.text_pretrained": ("Pretrained",),
    "gspen.encoders.text_tfidf": ("Tfidf",),
    "gspen.encoders.tokens.attributes": ("Attributes",),
    "gspen.encoders.tokens.bags": ("WindowTagger",),
    "gspen.encoders.tokens.bilstm_cnn": ("BilstmCnn", "WordTagger"),
    "gspen.encoders.tokens.contract": ("Shape",),
    "gspen.encoders.tokens.flair": ("Flair",),
    "gspen.encoders.tokens.lexical": ("Lexical",),
    "gspen.encoders.tokens.recurrent": ("Bilstm", "FeatureTagger"),
    "gspen.encoders.tokens.subwords": ("Frame",),
    "gspen.encoders.tokens.transformer": ("FineTuned", "Frozen", "TransformerTagger"),
    "gspen.encoders.tokens.word_vectors": ("Composed", "Listed"),
    "gspen.estimators.label_inputs": ("Reader",),
    "gspen.estimators.predictor": ("Decoder",),
    "gspen.estimators.sequence_inputs": ("Layout",),
    "gspen.estimators.sequence_reader": ("Reader",),
    "gspen.formats.notation": ("Notation",),
    "gspen.scorers.ensemble": ("Ensemble",),
    "gspen.scorers.foreign": ("Foreign",),
    "gspen.scorers.linear": ("Linear",),
    "gspen.scorers.network": ("Network",),
    "gspen.scorers.scaling": ("Compressed", "Standardised"),
    "gspen.scorers.similarity": ("Basis", "Similarity"),
    "gspen.scorers.trees": ("Trees",),
    "gspen.tagset": ("Tagset",),
    "gspen.training.association": ("Association",),
    "gspen.training.label_sets": ("LabelSetModel",),
    "gspen.training.model": ("Tables",),
    "gspen.training.saving": ("BuiltIn",),
    "gspen.training.sequences": ("SequenceModel", "_Transitions"),
}
_NAMED_TUPLES = ("Frame", "Layout", "Notation", "Shape")

# The classes that are unpickled as themselves, and the module that gives each of them today.
_LIVE_CLASSES = {
    "gspen.documents": {"Document": "gspen"},
    "gspen.energies.dense": {"MLP": "gspen.energies", "Quadratic": "gspen.energies"},
    "gspen.energies.sequences": {"Convolutional": "gspen.energies", "Pooled": "gspen.energies"},
    "gspen.estimators.public": {"MultiLabelClassifier": "gspen", "SequenceTagger": "gspen"},
    "gspen.graph": {"Graph": "gspen"},
    "gspen.layers.crf": {"CRF": "gspen"},
    "gspen.layers.gspen": {"GSPEN": "gspen"},
    "gspen.training.recipes": {"Recipe": "gspen", "Stage": "gspen"},
}

_MODULES = {*BAGS, *_LIVE_CLASSES}
_PACKAGES = {module.rpartition(".")[0] for module in _MODULES}


class _TupleBag(tuple[object, ...]):
    """The bag for a named tuple, whose fields pickle passes to `__new__`."""

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls, fields)


class _StandInFinder:
    """A finder and a loader, in the sense of `importlib`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES and name not in _PACKAGES:
            return None
        # It is no subclass of `importlib.abc.Loader`, whose import would slow down `gspen --help`.
        return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return ModuleType(spec.name, "A stand-in that serves only to read pickles of release 0.1.")

    def exec_module(self, module: ModuleType) -> None:
        for name in BAGS.get(module.__name__, ()):
            base = _TupleBag if name in _NAMED_TUPLES else object
            setattr(module, name, type(name, (base,), {"__module__": module.__name__}))
        for name, home in _LIVE_CLASSES.get(module.__name__, {}).items():
            setattr(module, name, getattr(import_module(home), name))


def install_stand_ins() -> None:
    """Add the finder. It comes last, so it is asked only for modules that do not exist."""
    sys.meta_path.append(_StandInFinder())
