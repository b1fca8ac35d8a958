"""Walks over one graph, which prepare it for inference in about linear time.

Edge e has the ends 2e and 2e + 1, and `node_at` gives the node at each. Node i's ends are
`ends[starts[i]:starts[i + 1]]`.
"""

from gspen.kernels.runtime import Array, kernel, routine


@kernel
def group(keys: Array, starts: Array, order: Array) -> None:
    """Sort by counting: key k is at `order[starts[k]:starts[k + 1]]`. `starts` must hold zeros."""
    for key in keys:
        starts[key] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for place in range(len(keys) - 1, -1, -1):
        starts[keys[place]] -= 1
        order[starts[keys[place]]] = place


@routine
def _join(leaders: Array, first: int, second: int) -> bool:
    """Join the sets of two nodes, and return whether they differed (Rem's union-find)."""
    while leaders[first] != leaders[second]:
        if leaders[first] < leaders[second]:
            first, second = second, first
        above = leaders[first]
        leaders[first] = leaders[second]
        if above == first:
            return True
        first = above
    return False


@kernel
def has_cycle(node_at: Array, leaders: Array) -> bool:
    """Return whether some edge closes a cycle. `leaders` must hold each node's own number."""
    for end in range(0, len(node_at), 2):
        if not _join(leaders, node_at[end], node_at[end + 1]):
            return True
    return False


@kernel
def breadth_first(starts: Array, ends: Array, node_at: Array, seen: Array, rows: Array) -> None:
    """Write a row (node, parent, edge, flipped, depth) per node, as a search reaches them."""
    count = 0
    for root in range(len(seen) - 1, -1, -1):
        if seen[root]:
            continue
        seen[root] = True
        rows[count, 0] = root
        rows[count, 1] = -1
        row = count
        count += 1
        while row < count:
            node = rows[row, 0]
            for place in range(starts[node], starts[node + 1]):
                far = ends[place] ^ 1
                if not seen[node_at[far]]:
                    seen[node_at[far]] = True
                    rows[count, 0] = node_at[far]
                    rows[count, 1] = node
                    rows[count, 2] = far >> 1
                    rows[count, 3] = far & 1
                    rows[count, 4] = rows[row, 4] + 1
                    count += 1
            row += 1


@kernel
def colour(starts: Array, ends: Array, node_at: Array, taken_at: Array, colours: Array) -> None:
    """Give each node the lowest colour that no lower neighbour has. `taken_at` must hold -1."""
    for node in range(len(colours)):
        for place in range(starts[node], starts[node + 1]):
            neighbour = node_at[ends[place] ^ 1]
            if neighbour < node:
                taken_at[colours[neighbour]] = node
        colours[node] = 0
        while taken_at[colours[node]] == node:
            colours[node] += 1


@kernel
def longest_paths(starts: Array, ends: Array, node_at: Array, lengths: Array) -> None:
    """Write the length of the longest rising path to each node. `lengths` must hold zeros."""
    for node in range(len(lengths)):
        for place in range(starts[node], starts[node + 1]):
            neighbour = node_at[ends[place] ^ 1]
            if neighbour < node:
                lengths[node] = max(lengths[node], lengths[neighbour] + 1)


@kernel
def add_forest(pairs: Array, order: Array, leaders: Array, uses: Array) -> None:
    """Add 1 to the `uses` of the edges that Kruskal's algorithm takes from `pairs[order]`."""
    for edge in order:
        uses[edge] += _join(leaders, pairs[edge, 0], pairs[edge, 1])
