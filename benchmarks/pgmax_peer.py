"""Times PGMax on the problem in a file, and puts the answer in its place. `peers.py` runs this."""

import os
import sys
import timeit

import numpy as np

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from pgmax import fgraph, fgroup, infer, vgroup


def main(path: str) -> None:
    with np.load(path) as file:
        problem = dict(file)
    _, nodes, states = problem["unary"].shape
    variables = vgroup.NDVarArray(num_states=states, shape=(nodes,))
    pairs = [[variables[first], variables[second]] for first, second in problem["edges"].tolist()]
    graph, factors = fgraph.FactorGraph(variables), fgroup.PairwiseFactorGroup(pairs)
    graph.add_factors(factors)
    solver = infer.build_inferer(graph.bp_state, backend="bp")

    @jax.jit
    @jax.vmap
    def solve(unary, pairwise):
        start = solver.init(
            evidence_updates={variables: unary},
            log_potentials_updates={factors: pairwise},
        )
        temperature, rounds = float(not problem["best"]), int(problem["rounds"])
        end = solver.run(start, num_iters=rounds, damping=0.0, temperature=temperature)
        read = infer.decode_map_states if problem["best"] else infer.get_marginals
        return read(solver.get_beliefs(end))[variables]

    scores = jax.device_put((problem["unary"], problem["pairwise"]))
    answer = solve(*scores)
    timer, times = timeit.Timer(lambda: solve(*scores).block_until_ready()), []
    while sum(times) < 4:  # As many seconds as gspen gets.
        times.append(timer.timeit(1))
    np.savez(path, microseconds=1e6 * min(times), answer=answer)


if __name__ == "__main__":
    main(sys.argv[1])
