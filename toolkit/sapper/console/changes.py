"""A versioned key-value store, from which each page reads only what it does not yet have."""

import itertools
from collections.abc import Callable, Hashable
from functools import cache

type Renderer = Callable[[], object]


class ChangeLog:
    """Holds the latest value of each key of each table. Its size does not grow with changes."""

    def __init__(self) -> None:
        self.version = 0
        self._entries: dict[tuple[str, Hashable], tuple[int, Renderer]] = {}

    def put(self, table: str, key: Hashable, render: Renderer) -> None:
        """Record a change. `render` runs at most once, when a page first asks for the value."""
        self.version += 1
        self._entries.pop((table, key), None)  # keeps the dictionary in order of version
        self._entries[table, key] = self.version, cache(render)

    def get_changes_since(self, version: int) -> dict[str, list[object]]:
        newest_first = reversed(self._entries.items())
        newer = itertools.takewhile(lambda item: item[1][0] > version, newest_first)
        tables: dict[str, list[object]] = {}
        for (table, _), (_, render) in reversed(list(newer)):
            tables.setdefault(table, []).append(render())
        return tables
