"""Lays out a directed acyclic graph in columns, from upstream to dependent."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from statistics import fmean

Edge = tuple[int, int]  # upstream, dependent


def find_components(edges: Iterable[Edge], start_nodes: Iterable[int]) -> Iterator[list[int]]:
    """Yield the connected components that contain any of `start_nodes`, each in breadth-first order."""
    neighbours = defaultdict(list)
    for upstream, dependent in edges:
        neighbours[upstream].append(dependent)
        neighbours[dependent].append(upstream)
    visited = set()
    for start in start_nodes:
        if start in visited or start not in neighbours:
            continue
        visited.add(start)
        component = [start]
        for node in component:
            unvisited = [neighbour for neighbour in dict.fromkeys(neighbours[node]) if neighbour not in visited]
            visited.update(unvisited)
            component += unvisited
        yield component


def compute_positions(component: Collection[int], edges: Iterable[Edge]) -> dict[int, tuple[int, float]]:
    """Return each node's (column, row). A node takes the mean row of its upstreams, or the next free one."""
    upstreams: dict[int, list[int]] = {node: [] for node in sorted(component)}
    for upstream, dependent in edges:
        if upstream in upstreams and dependent in upstreams:
            upstreams[dependent].append(upstream)
    columns = _assign_columns(upstreams)
    positions: dict[int, tuple[int, float]] = {}
    for column in range(max(columns.values()) + 1):
        preferred_rows = {
            node: fmean([positions[upstream][1] for upstream in upstreams[node]] or [0])
            for node in upstreams
            if columns[node] == column
        }
        # An edge that crosses this column needs a free row, or it would appear to end at the node in that row.
        crossed_rows = {
            positions[upstream][1]
            for node in upstreams
            for upstream in upstreams[node]
            if columns[upstream] < column < columns[node]
        }
        next_free_row = 0.0
        for node in sorted(preferred_rows, key=preferred_rows.__getitem__):
            row = max(preferred_rows[node], next_free_row)
            while any(abs(row - crossed_row) < 0.6 for crossed_row in crossed_rows):
                row += 0.5
            positions[node], next_free_row = (column, row), row + 1
    return positions


def _assign_columns(upstreams: Mapping[int, list[int]]) -> dict[int, int]:
    columns: dict[int, int] = {}
    for node in TopologicalSorter(upstreams).static_order():
        columns[node] = max((columns[upstream] + 1 for upstream in upstreams[node]), default=0)
    return columns
