"""`SequenceTagger`: sequences, with scikit-learn's conventions."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from gspen.base.estimator import Estimator
from gspen.base.params import FitData, RandomState
from gspen.base.pipeline import Record
from gspen.base.tuning import Goal
from gspen.sequence.fitting import fit_pipeline
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.rules import RuleList
from gspen.training.energy_spec import EnergyFactory
from gspen.training.recipes import Recipe


class SequenceTagger(Estimator[SequencePipeline]):
    """Predict a tag for each position of a sequence.

    A sequence is a list of tokens, a list of features in python-crfsuite's forms, or an
    `[n, features]` array. Each x is a sequence or a `Document` of them; y and predictions
    nest alike. Or each x is a raw text, and its y a list of spans: `(start, end, type)`.

    Args:
        model: "unary", "struct" (a CRF), "spen" (with an energy) or "gspen" (with both); or,
            for arrays, the baseline "nlstruct".
        scheme: "BIO", "BIOES", "BILOU", "BMES", "BMEWO", "IOB1", "IOE" or "IOE1" keeps spans legal.
            "auto" detects it; None is free. The tags' spelling, such as PER_B, is always detected.
        recipe: "default", "paper-words" or a `Recipe`.
        encoder: For tokens: "lexical" (the default), "bilstm-cnn[:VECTORS]", "flair[:NAMES]", a
            Hugging Face model's name or folder, or "fine-tune:" and one of those.
        energy: `energy(num_tags)` builds the energy, in place of the recipe's.
        tokenizer: What cuts raw texts: "whitespace", "english", "words" (Unicode's word boundaries)
            or "characters". "auto" takes the one that fits the training data.
        gazetteers: `{name: [phrases]}`. Their matches are features for the default encoder.
        rules: A list of `("at_most", k, type)`, or a file of them, which predictions never break.
        entity_ratio: Says that only some entities are marked, and that about this share of all
            tokens lie in one.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: The tags, sorted.
        scheme_: The scheme that predictions keep to, or None.
        tokenizer_: The tokenizer that cuts raw texts.
        history_: A dict per stage, with its validation `score` and its curves.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        >>> import gspen
        >>> X, y = [["Ada", "saw", "Rome"]] * 9, [["B-PER", "O", "B-LOC"]] * 9
        >>> tagger = gspen.SequenceTagger(random_state=0).fit(X, y)
        >>> tagger.scheme_
        'BIO'
        >>> tagger.predict([["Ada", "saw", "Rome"]])
        [['B-PER', 'O', 'B-LOC']]
    """

    __module__ = "gspen"  # Pickles name it by this, so that it may move.

    def __init__(
        self,
        *,
        model: str = "gspen",
        scheme: str | None = "auto",
        recipe: str | Recipe = "default",
        encoder: str | os.PathLike[str] | None = None,
        energy: EnergyFactory | None = None,
        tokenizer: str = "auto",
        gazetteers: Mapping[str, Iterable[str]] | None = None,
        rules: RuleList | None = None,
        entity_ratio: float | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.scheme = scheme
        self.recipe = recipe
        self.encoder = encoder
        self.energy = energy
        self.tokenizer = tokenizer
        self.gazetteers = gazetteers
        self.rules = rules
        self.entity_ratio = entity_ratio
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: object,
        y: object,
        sample_weight: object = None,
        *,
        X_val: object = None,
        y_val: object = None,
    ) -> Self:
        """Train the model.

        Args:
            X: A list of sequences, of documents, or of raw texts.
            y: Their tags, where None or -100 is unknown. For a text, a list of `(start, end, type)`
                or of such dicts, which count characters; None if it is not annotated.
            sample_weight: A weight for each sequence or document.
            X_val: Validation examples, which are never trained on. Without them, the recipe
                validates on a part of `X`.
            y_val: Their tags.

        Returns:
            The estimator itself.
        """
        data = FitData(X, y, sample_weight, X_val, y_val)
        pipeline = fit_pipeline(self._params(SequenceParams), data, self._training_runtime())
        return self._set_pipeline(pipeline)

    def tune(
        self,
        X: object,
        y: object,
        *,
        metric: str | None = None,
        precision: float | None = None,
        rules: object = None,
    ) -> Self:
        """Change how probabilities become tags, and calibrate the records' confidence anew.

        Entities below some confidence are dropped. Tags of no scheme become either the likeliest
        sequence, or each position's likeliest tag.

        Args:
            X: Examples that training never saw.
            y: Their tags, as in `fit`.
            metric: What to aim for: "accuracy", "exact_match" or, for entities, "f1".
            precision: Or else keep the most entities that are this precise.
            rules: These replace the model's rules; an empty list removes them.

        Returns:
            The estimator itself.
        """
        goal = Goal(metric, precision, rules)
        self.pipeline_ = self._fitted.tune(X, y, goal, self._prediction_runtime()).pipeline
        return self

    def predict(self, X: object, known: object = None) -> list[Any]:
        """Predict the best tags.

        Args:
            X: Examples like those of training.
            known: What the prediction must keep: like y, with None for the open tags. For texts,
                some of their spans.

        Returns:
            A list of tags for each sequence, or of `(start, end, type)` for each raw text.
        """
        return self._fitted.predict(X, known)

    def predict_marginals(self, X: object, known: object = None) -> list[Any]:
        """Predict every tag's probability.

        Args:
            X: Examples like those of training.
            known: What the prediction must keep: like y, with None for the open tags. For texts,
                some of their spans.

        Returns:
            For each position of each sequence, a dict from tag to probability. For each token of
            a raw text, its `text`, `start_char`, `end_char` and those `probabilities`.
        """
        return self._fitted.predict_marginals(X, known)

    def predict_entities(self, X: object, known: object = None) -> list[Any]:
        """Predict the spans that the tags mark. The tagger must have a `scheme_`.

        Args:
            X: Examples like those of training.
            known: What the prediction must keep: like y, with None for the open tags. For texts,
                some of their spans.

        Returns:
            For each sequence, a dict per span: `type`, `start`, `end` (as in a slice), and
            `confidence`, the probability that all three are right. For a raw text, `text`,
            `start_char` and `end_char` stand in place of `start` and `end`.
        """
        return self._fitted.predict_entities(X, known)

    def predict_records(self, X: object, known: object = None) -> list[Record]:
        """Predict, in one pass, the dicts that `gspen predict` writes.

        Args:
            X: Examples like those of training.
            known: What the prediction must keep: like y, with None for the open tags. For texts,
                some of their spans.

        Returns:
            A dict for each sequence or, if training had spans, for each text. Its `confidence` is
            the probability that its whole answer is right.
        """
        return self._fitted.predict_records(X, known)

    def explain(self, X: object) -> list[Any]:
        """Split each predicted tag's log-odds among the model's parts.

        Args:
            X: Examples like those of training.

        Returns:
            For each position a dict of its `tag`, and of `nodes`, `edges` and `energy`: the change
            that switching each part on makes.
        """
        return self._fitted.explain(X)

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Measure the entity F1 for spans of tokens or features, or else the share of tags right.

        Args:
            X: Examples like those of training.
            y: Their tags, as in `fit`. Unknown ones are skipped.
            sample_weight: A weight for each sequence or document.
        """
        pipeline = self._fitted
        return pipeline.evaluate(X, y, sample_weight=sample_weight)[pipeline.metric]

    @property
    def classes_(self) -> np.ndarray:
        """The tags, sorted."""
        return np.array(self._fitted.model.tagset.tags)

    @property
    def scheme_(self) -> str | None:
        """The scheme that predictions keep to, or None."""
        return self._fitted.model.tagset.scheme

    @property
    def tokenizer_(self) -> str:
        """The tokenizer that cuts raw texts."""
        return self._fitted.preprocessor.segmenter.tokenizer

    @property
    def n_features_in_(self) -> int:
        """The number of features of a position. Only arrays have one."""
        count = self._fitted.schema().num_features
        if count is None:
            raise AttributeError("this estimator was not fitted on arrays")
        return count
