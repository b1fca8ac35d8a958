"""Which node a row names: by its graph, and by its id within that graph."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gspen.formats.spellings import NameIndex, column_spellings
from gspen.formats.table import Field, Table, excerpts

GRAPH, ID, SOURCE, TARGET = "graph", "id", "source", "target"


class NodeKeys:
    """The graphs and ids of a table of nodes, by which other tables refer to its rows.

    Attributes:
        names: The graphs' names, in the order of their first rows. A nameless graph's is None.
        graph_of: For each row, its graph's position among those.
        rows: For each graph, its rows.
        ids: For each graph, its nodes' ids as the table writes them.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        id_field = required_field(table, ID)
        self._ids = _filled(table, id_field)
        graph_field = table.find(GRAPH)
        graphs = [""] * table.num_rows if graph_field is None else _filled(table, graph_field)

        self.names: list[str | None] = [None]
        rows_by_id: dict[str, dict[str, int]] = {graph: {} for graph in graphs}
        if graph_field is not None:
            self.names = list(rows_by_id)
        for row, (graph, node) in enumerate(zip(graphs, self._ids, strict=True)):
            first = rows_by_id[graph].setdefault(node, row)
            if first != row:
                scope = f"in graph {graph[:40]!r}" if graph else "in the table"
                hint = "" if graph else f"; a column {GRAPH!r} tells several graphs apart"
                cause = f"the id {node[:40]!r} is repeated {scope}, after {table.place(first)}"
                raise table.error(cause + hint, row)

        self.rows = [list(rows.values()) for rows in rows_by_id.values()]
        self.graph_of: NDArray[np.int64] = np.empty(table.num_rows, np.int64)
        for graph_number, rows in enumerate(self.rows):
            self.graph_of[rows] = graph_number
        written = table.texts(id_field)
        self.ids = [[written[row].strip() for row in rows] for rows in self.rows]
        self._graphs = NameIndex(rows_by_id)
        self._nodes = list(map(NameIndex, rows_by_id.values()))

    def find_rows(self, table: Table, *columns: str) -> NDArray[np.int64]:
        """Return `[rows, columns]`: the rows of the nodes that another table's columns name."""
        fields = [required_field(table, column) for column in columns]
        texts = [_filled(table, field) for field in fields]
        found = []
        for row, (nodes, rows, scope) in enumerate(self._scopes(table)):
            for field, ids in zip(fields, texts, strict=True):
                position = nodes.find(ids[row])
                if position is None:
                    within = "" if scope is None else f" in graph {scope[:40]!r}"
                    raise table.error(
                        f"the {field.name} {ids[row][:40]!r} is not the id of a node{within}"
                        f" of {self._table.source}",
                        row,
                    )
                found.append(rows[position])
        return np.array(found, np.int64).reshape(-1, len(columns))

    def _scopes(self, table: Table) -> Iterator[tuple[NameIndex, list[int], str | None]]:
        """Yield for each row the ids that it may name, their rows, and their graph's name."""
        field = table.find(GRAPH)
        if field is None:
            if table.num_rows and len(set(self._ids)) < len(self._ids):
                raise table.error(
                    f"there is no column {GRAPH!r}, but the graphs of {self._table.source} share "
                    "ids, so each row must name its graph"
                )
            everything = NameIndex(self._ids), list(range(len(self._ids))), None
            yield from [everything] * table.num_rows
            return
        names = _filled(table, field)
        is_one_graph = self.names == [None]
        if is_one_graph and len(set(names)) > 1:
            raise table.error(
                f"its rows name several graphs, but {self._table.source} has no column {GRAPH!r}"
            )
        for row, name in enumerate(names):
            graph = 0 if is_one_graph else self._graphs.find(name)
            if graph is None:
                raise table.error(f"graph {name[:40]!r} has no node in {self._table.source}", row)
            yield self._nodes[graph], self.rows[graph], self.names[graph]


def required_field(table: Table, name: str) -> Field:
    """Return the column of that name, in any case."""
    field = table.find(name)
    if field is None:
        raise table.error(
            f"there is no column {name!r}; the header has {excerpts(table.names)}. A table of "
            f"nodes needs {ID}, and one of edges {SOURCE} and {TARGET}"
        )
    return field


def _filled(table: Table, field: Field) -> list[str]:
    texts = column_spellings(table, field)
    if "" in texts:
        raise table.error(f"the cell of column {field.name!r} is empty", texts.index(""))
    return texts
