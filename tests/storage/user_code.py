"""A user's own classes and functions, which the pickles in `released` name.

The pickles hold only their names and attributes, so neither those nor the arithmetic may change.
"""

import numpy as np
import torch
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import nn

import gspen


class LeastSquares(ClassifierMixin, BaseEstimator):
    """A classifier of one label."""

    def fit(self, X, y):
        self.weights_ = np.linalg.lstsq(self._design(X), 2 * y - 1, rcond=None)[0]
        return self

    def decision_function(self, X):
        return self._design(X) @ self.weights_

    def _design(self, X):
        X = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
        return np.column_stack([X, np.ones(len(X))])


class JointLeastSquares(LeastSquares):
    """A classifier of all labels at once."""

    def predict_proba(self, X):
        return special.expit(2 * self.decision_function(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Vowels(BaseEstimator):
    """Counts the vowels of texts."""

    def transform(self, texts):
        return [[text.count(vowel) for vowel in "aeiou"] for text in texts]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


class TextLeastSquares(LeastSquares):
    """A classifier of texts, with a vectoriser of its own."""

    def __init__(self, vectoriser=None):
        self.vectoriser = vectoriser

    def _design(self, X):
        return super()._design(self.vectoriser.transform(X))


class LabelCount(nn.Module):
    """An energy that learns how many labels are on."""

    def __init__(self, num_labels, num_states):
        super().__init__()
        self.usual = nn.Parameter(torch.tensor(num_labels / num_states))
        self.weights = nn.Parameter(torch.zeros(num_labels))

    def forward(self, beliefs, scores):
        on = beliefs.unary[..., 1]
        return on @ self.weights - (on.sum(1) - self.usual) ** 2 / 4


class TagPairs(nn.Module):
    """An energy that learns which tags occur two positions apart."""

    def __init__(self, num_tags):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(num_tags, num_tags))

    def forward(self, beliefs, scores):
        return ((beliefs.unary[:, :-2] @ self.table) * beliefs.unary[:, 2:]).sum((1, 2))


def about_one_on(beliefs, scores):
    return -((beliefs.unary[..., 1].sum(1) - 1) ** 2) / 4


def fixed_energy(num_labels, num_states):
    """Builds an energy that is a plain function."""
    return about_one_on


class Network(nn.Module):
    """Scores three tags at each of four positions, under several of gspen's layers."""

    def __init__(self):
        super().__init__()
        energies, names = gspen.energies, ["O", "B-PER", "I-PER"]
        grid, chain = gspen.Graph.grid(2, 2), gspen.Graph.chain(4)
        self.emissions = nn.Linear(2, 3)
        self.pairwise = nn.Parameter(torch.eye(3) / 2)
        self.crfs = nn.ModuleDict(
            {
                "plain": gspen.CRF(3, batch_first=True),
                "scheme": gspen.CRF(3, batch_first=True, tag_names=names, scheme="BIO"),
                "convolutional": gspen.CRF(
                    3,
                    batch_first=True,
                    energy=energies.Convolutional(3, width=3, hidden=4),
                    loss="marginal",
                    max_iter=4,
                ),
                "own": gspen.CRF(3, batch_first=True, energy=TagPairs(3), margin=0.5),
            }
        )
        self.heads = nn.ModuleDict(
            {
                "plain": gspen.GSPEN(grid, entropy="bethe", margin=0.5),
                "best": gspen.GSPEN(grid, temperature=0, oracle="ilp", margin=1.0),
                "mlp": gspen.GSPEN(
                    grid, energy=energies.MLP(4, 3, num_edges=4, hidden=4), loss="marginal"
                ),
                "quadratic": gspen.GSPEN(
                    chain,
                    energy=energies.Quadratic(4, 3),
                    temperature=0.5,
                    solver="mirror-descent",
                    max_iter=5,
                    tol=0.0,
                ),
                "own": gspen.GSPEN(chain, energy=about_one_on),
            }
        )
