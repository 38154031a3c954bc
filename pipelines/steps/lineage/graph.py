"""The lineage graph. A node stands for the values of one column, and keeps its identity through renames and joins."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count

Nodes = frozenset[int]
TableLineage = Mapping[str, Nodes]  # by case-folded column name
Edges = dict[int, set[int]]

# The key of all columns whose names are unknown, such as those of a source that has not been read yet.
OTHER_COLUMNS = ""
NO_NODES: Nodes = frozenset()


def get_nodes(table: TableLineage, name: str) -> Nodes:
    return table.get(name.casefold(), table.get(OTHER_COLUMNS, NO_NODES))


def collect_nodes(tables: Iterable[TableLineage]) -> Nodes:
    return NO_NODES.union(*(nodes for table in tables for nodes in table.values()))


def merge_tables(tables: Collection[TableLineage]) -> TableLineage:
    """Return a table in which each column has the values of its namesakes in all `tables`."""
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: NO_NODES.union(*(get_nodes(table, name) for table in tables)) for name in names}


class LineageGraph:
    """Steps add nodes to it in definition order, through `Transformation.trace_columns`."""

    def __init__(self, column_names: Collection[str]) -> None:
        """`column_names` are the case-folded names that a table with unknown columns is assumed to have."""
        self.column_names = {*column_names, OTHER_COLUMNS}
        self.named_tables: dict[str, TableLineage] = {}  # by case-folded step name
        self.has_exact_input = False  # whether the current step's input columns were observed, not predicted
        self.measures: set[int] = set()  # the columns that the current step sums or averages
        self._node_ids = count()
        self._sources: Edges = defaultdict(set)
        self._containers: Edges = defaultdict(set)
        self._dependents: Edges = defaultdict(set)
        self._concealed: set[int] = set()
        self._omitted: set[int] = set()

    def get_named_table(self, step_name: str) -> TableLineage:
        return self.named_tables.get(step_name.casefold(), {})

    def add_column(self, sources: Nodes = NO_NODES) -> Nodes:
        """Add a column whose values are computed from, and may reveal, those of `sources`."""
        nodes = frozenset([next(self._node_ids)])
        self._add_edges(self._sources, nodes, sources)
        return nodes

    def add_part(self, containers: Nodes) -> Nodes:
        """Add a column that is a part of `containers`. Concealing it conceals them, but not their other parts."""
        nodes = self.add_column()
        self._add_edges(self._containers, nodes, containers)
        return nodes

    def add_opaque_table(self, inputs: Iterable[TableLineage] = ()) -> dict[str, Nodes]:
        """Add a table with unknown columns, each of which may contain any value of `inputs`."""
        container = self.add_part(collect_nodes(inputs))
        return {name: self.add_part(container) for name in self.column_names}

    def link_columns(self, left: Nodes, right: Nodes) -> None:
        """Record that two columns have equal values."""
        self._add_edges(self._sources, left, right)
        self._add_edges(self._sources, right, left)

    def conceal_columns(self, nodes: Nodes) -> None:
        """Hide hashed or dropped `nodes`, their sources, and every column that is computed from either."""
        self._concealed |= nodes

    def omit_columns(self, nodes: Nodes) -> None:
        """Hide `nodes`, which a step's result does not pass on, but not its measures or its results."""
        self._omitted |= nodes - self.measures

    def find_hidden_nodes(self) -> set[int]:
        ancestors = _find_reachable(self._concealed, self._sources, self._containers)
        descendants = _find_reachable(_find_reachable(self._concealed, self._sources), self._dependents)
        return ancestors | descendants | _find_reachable(self._omitted, self._containers)

    def _add_edges(self, edges: Edges, nodes: Nodes, parents: Nodes) -> None:
        for node in nodes:
            edges[node] |= parents
        for parent in parents:
            self._dependents[parent] |= nodes


def _find_reachable(start: set[int], *edge_sets: Edges) -> set[int]:
    reached, frontier = set(start), start
    while frontier := {other for node in frontier for edges in edge_sets for other in edges.get(node, ())} - reached:
        reached |= frontier
    return reached
