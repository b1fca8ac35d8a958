"""Time and memory for one large, partly labelled graph, and for a tenth of it.

    python benchmarks/large_graph.py

The graph is a stochastic block model, with noisy features. Each size runs in a process of its own.
"""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np

import gspen

NUM_CLASSES = 7
NUM_FEATURES = 32
EDGES_PER_NODE = 5
HOMOPHILY = 0.6


def block_model(num_nodes: int) -> tuple[gspen.GraphData, np.ndarray]:
    rng = np.random.default_rng(0)
    centres = 0.25 * rng.normal(size=(NUM_CLASSES, NUM_FEATURES))
    classes = rng.integers(NUM_CLASSES, size=num_nodes)
    features = centres[classes] + rng.normal(size=(num_nodes, NUM_FEATURES))
    sources, targets = rng.integers(num_nodes, size=(2, EDGES_PER_NODE * num_nodes))
    for label in range(NUM_CLASSES):
        stays = (classes[sources] == label) & (rng.random(len(sources)) < HOMOPHILY)
        targets[stays] = rng.choice(np.flatnonzero(classes == label), stays.sum())
    return gspen.GraphData(features, np.column_stack([sources, targets])), classes


def measure(num_nodes: int, labelled: float) -> None:
    graph, classes = block_model(num_nodes)
    is_labelled = np.random.default_rng(1).random(num_nodes) < labelled
    known = [np.where(is_labelled, classes, None)]
    start = time.perf_counter()
    classifier = gspen.NodeClassifier(random_state=0).fit([graph], known)
    trained = time.perf_counter()
    accuracy = classifier.score([graph], [classes], known=known)
    predicted = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{num_nodes:>8,} nodes, {len(graph.edges):>8,} edges: trained in {trained - start:.0f} s, "
        f"predicted in {predicted - trained:.1f} s, {peak:.2f} GB; {100 * accuracy:.1f}% right, "
        f"and {100 * classifier.history_[0]['score']:.1f}% of validation by the nodes alone"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, help="Measure this size alone.")
    parser.add_argument("--labelled", type=float, default=0.6, help="The share with a label.")
    args = parser.parse_args()
    if args.nodes:
        measure(args.nodes, args.labelled)
        return
    for num_nodes in (10_000, 100_000):
        options = ["--nodes", str(num_nodes), "--labelled", str(args.labelled)]
        subprocess.run([sys.executable, __file__, *options], check=True)


if __name__ == "__main__":
    main()
