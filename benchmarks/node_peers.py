"""What users run on the nodes of graphs today. Each peer stops early on a fifth of the labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_union
from torch import nn
from torch.nn import functional

HIDDEN = 64


class Union(NamedTuple):
    """The training and the test graphs as one. `labels` is -1 wherever training has none."""

    words: sparse.csr_array
    numbers: np.ndarray
    edges: np.ndarray
    edge_numbers: np.ndarray
    labels: np.ndarray
    graph_of: np.ndarray

    @property
    def features(self) -> sparse.csr_array:
        return sparse.hstack([self.words, sparse.csr_array(self.numbers)], format="csr")

    def adjacency(self, edges: np.ndarray | None = None) -> sparse.csr_array:
        edges = self.edges if edges is None else edges
        return sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (len(self.labels),) * 2)


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """One-hot categories, and standardised numbers."""
    if not frame.shape[1]:
        return np.zeros((len(frame), 0))
    table = pd.get_dummies(frame).to_numpy(float)
    return (table - table.mean(0)) / (table.std(0) + 1e-9)


def union(graphs: list, labels: np.ndarray) -> Union:
    frames = [
        pd.DataFrame({"text": graph.nodes}) if isinstance(graph.nodes, list) else graph.nodes
        for graph in graphs
    ]
    nodes = pd.concat(frames, ignore_index=True)
    words = sparse.csr_array((len(nodes), 0))
    if "text" in nodes:
        texts = nodes.pop("text").fillna("")
        vectorizer = TfidfVectorizer(min_df=2, token_pattern=r"\w+|\S")
        if len(graphs) > 1:  # These texts are prose, and not a bag of words' numbers.
            letters = TfidfVectorizer(min_df=2, analyzer="char_wb", ngram_range=(1, 4))
            vectorizer = make_union(vectorizer, letters)
            for pattern in (".", "[A-Z]", "[a-z]", r"\d", " ", ":$"):
                nodes[pattern] = np.log1p(texts.str.count(pattern))
        words = sparse.csr_array(vectorizer.fit(texts[labels >= 0]).transform(texts))
    sizes = np.array([len(graph) for graph in graphs])
    edges = np.vstack([x.edges + at for x, at in zip(graphs, sizes.cumsum() - sizes, strict=True)])
    edge_numbers = np.zeros((len(edges), 0))
    if graphs[0].edge_features is not None:
        edge_numbers = as_numbers(pd.concat([graph.edge_features for graph in graphs]))
    graph_of = np.repeat(np.arange(len(graphs)), sizes)
    return Union(words, as_numbers(nodes), edges, edge_numbers, labels, graph_of)


def row_means(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(matrix / np.maximum(matrix.sum(1), 1)[:, None])


def neighbour_means(data: Union) -> list[sparse.csr_array]:
    """The operators that average over each kind of edge, in each direction."""
    if not data.edge_numbers.shape[1]:
        return [row_means(data.adjacency() + data.adjacency().T)]
    flags = [column > 0 for column in data.edge_numbers.T if len(set(column)) == 2]
    kinds = [data.adjacency(data.edges[flag]) for flag in flags]
    return [row_means(matrix) for kind in kinds for matrix in (kind, kind.T)]


def logistic(data: Union, hops: list[sparse.csr_array]) -> np.ndarray:
    features = sparse.hstack([data.features, *(hop @ data.features for hop in hops)], format="csr")
    is_known = data.labels >= 0
    model = LogisticRegression(C=10, max_iter=300).fit(features[is_known], data.labels[is_known])
    return model.predict_proba(features)


def without_words(data: Union) -> Union:
    """Put a linear model's out-of-fold probabilities in the place of the words."""
    if not data.words.shape[1]:
        return data
    is_known = data.labels >= 0
    linear = LogisticRegression(C=3, max_iter=300)
    words, labels = data.words[is_known], data.labels[is_known]
    from_words = linear.fit(words, labels).predict_proba(data.words)
    from_words[is_known] = cross_val_predict(linear, words, labels, method="predict_proba")
    return data._replace(words=data.words[:, :0], numbers=np.hstack([data.numbers, from_words]))


def with_edge_means(data: Union) -> Union:
    """Add the mean features of the edges that leave each node, and of those that reach it."""
    shape, columns = (len(data.labels), len(data.edges)), np.arange(len(data.edges))
    incidences = [sparse.csr_array((np.ones(shape[1]), (x, columns)), shape) for x in data.edges.T]
    means = [row_means(incidence) @ data.edge_numbers for incidence in incidences]
    return data._replace(numbers=np.hstack([data.numbers, *means]))


def boosting(data: Union, hops: list[sparse.csr_array]) -> np.ndarray:
    is_known = data.labels >= 0
    features = np.hstack([data.numbers, *(hop @ data.numbers for hop in hops)])
    model = HistGradientBoostingClassifier(learning_rate=0.05, early_stopping=True, random_state=0)
    return model.fit(features[is_known], data.labels[is_known]).predict_proba(features)


def correct_and_smooth(data: Union, probabilities: np.ndarray) -> np.ndarray:
    """Huang et al. 2021, with 50 steps of each and a weight of 0.8 on the neighbours."""
    adjacency = data.adjacency() + data.adjacency().T
    scale = np.maximum(adjacency.sum(1), 1) ** -0.5
    smoother = sparse.csr_array(adjacency * scale[:, None] * scale)

    def propagate(start: np.ndarray) -> np.ndarray:
        values = start
        for _ in range(50):
            values = 0.8 * (smoother @ values) + 0.2 * start
        return values

    is_known = data.labels[:, None] >= 0
    truth = np.eye(probabilities.shape[1])[data.labels]
    corrected = probabilities + propagate((truth - probabilities) * is_known)
    return propagate(np.where(is_known, truth, corrected))


def as_tensor(matrix: sparse.csr_array) -> torch.Tensor:
    entries = matrix.tocoo()
    indices = np.stack([entries.row, entries.col])
    values = entries.data.astype(np.float32)
    return torch.sparse_coo_tensor(indices, values, matrix.shape, check_invariants=True).coalesce()


class GraphNetwork(nn.Module):
    """Layers that sum a weight matrix for each operator, applied to what that operator gathers."""

    def __init__(self, data: Union, operators: list, depth: int, dropout: float) -> None:
        super().__init__()
        self.features, self.dropout = as_tensor(data.features), dropout
        self.operators = list(map(as_tensor, operators))
        count = len(operators)
        self.first = nn.Parameter(0.1 * torch.randn(data.features.shape[1], count * HIDDEN))
        self.middle = nn.ModuleList(nn.Linear(HIDDEN, count * HIDDEN) for _ in range(depth - 2))
        self.last = nn.Linear(HIDDEN, count * (data.labels.max() + 1))

    def gather(self, values: torch.Tensor) -> torch.Tensor:
        parts = values.chunk(len(self.operators), 1)
        return sum(operator @ part for operator, part in zip(self.operators, parts, strict=True))

    def forward(self) -> torch.Tensor:
        hidden = self.gather(self.features @ self.first).relu()
        for layer in self.middle:
            hidden = hidden + self.gather(layer(functional.layer_norm(hidden, [HIDDEN]))).relu()
        return self.gather(self.last(functional.dropout(hidden, self.dropout, self.training)))


def train_network(data: Union, operators: list, depth: int, dropout: float) -> np.ndarray:
    torch.manual_seed(0)
    network = GraphNetwork(data, operators, depth, dropout)
    optimizer = torch.optim.Adam(
        network.parameters(), 1e-2 if depth == 2 else 3e-3, weight_decay=5e-4
    )
    units = data.graph_of if data.graph_of.max() else np.arange(len(data.labels))
    labels = torch.tensor(data.labels)
    validates = torch.tensor(np.random.default_rng(1).permutation(units.max() + 1)[units] % 5 == 0)
    best, best_step, best_scores = -1.0, 0, None
    for step in range(500):
        loss = functional.cross_entropy(
            network.train()()[~validates], labels[~validates], ignore_index=-1
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            scores = network.eval()()
        accuracy = (scores.argmax(1) == labels)[validates & (labels >= 0)].float().mean()
        if accuracy > best:
            best, best_step, best_scores = accuracy, step, scores
        if step - best_step > 60:
            break
    return best_scores.numpy()


def run_peers(data: Union) -> dict[str, np.ndarray]:
    """Return each peer's class for every node."""
    hops, identity = neighbour_means(data), sparse.eye_array(len(data.labels), format="csr")
    dense = without_words(data)
    scores = {
        "logistic, the node alone": logistic(data, []),
        "boosting, the node alone": boosting(dense, []),
        "logistic, with neighbours": logistic(with_edge_means(data), hops),
        "boosting, with neighbours": boosting(with_edge_means(dense), hops),
    }
    if data.graph_of.max():
        for depth in (3, 10):
            network = train_network(with_edge_means(dense), [identity, *hops], depth, dropout=0.2)
            scores[f"typed message passing, {depth} layers"] = network
    else:
        looped = data.adjacency() + data.adjacency().T + identity
        scale = looped.sum(1) ** -0.5
        convolution = sparse.csr_array(looped * scale[:, None] * scale)
        scores["GCN"] = train_network(data, [convolution], 2, dropout=0.5)
        scores["GraphSAGE"] = train_network(data, [identity, *hops], 2, dropout=0.5)
        scores["Correct and Smooth"] = correct_and_smooth(data, scores["logistic, the node alone"])
    return {name: table.argmax(1) for name, table in scores.items()}
