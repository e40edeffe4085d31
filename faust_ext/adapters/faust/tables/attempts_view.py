"""Makes a table's store answer an attempt from its ``StagedTable``, and other code as before."""

from collections.abc import Hashable, ItemsView, KeysView, ValuesView
from typing import Any

from faust.stores.base import Store

from faust_ext.core.transactions.writes import ABSENT
from faust_ext.engine.exactly_once.current import open_attempt


def show_attempts(store: Any, staged: object) -> None:
    store.__class__ = type(type(store).__name__, (_AttemptsView, type(store)), {})
    store.staged = staged


class _AttemptsView(Store[Any, Any]):
    """Comes before the store's own class, to which it leaves all that no attempt asks."""

    staged: Any

    def __contains__(self, key: object) -> Any:
        attempt = open_attempt()
        if attempt is None:
            return self._stock.__contains__(key)
        return self.staged.has(attempt, key)

    def __getitem__(self, key: Hashable) -> Any:
        attempt = open_attempt()
        return self._stock.__getitem__(key) if attempt is None else self.staged.get(attempt, key)

    def __setitem__(self, key: Hashable, value: object) -> None:
        if (attempt := open_attempt()) is None:
            self._stock.__setitem__(key, value)
        else:
            self.staged.set(attempt, key, value)

    def __delitem__(self, key: Hashable) -> None:
        if (attempt := open_attempt()) is None:
            self._stock.__delitem__(key)
        else:
            self.staged.set(attempt, key, ABSENT)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def clear(self) -> None:
        if open_attempt() is None:  # otherwise the table has staged the deletion of each key
            self._stock.clear()

    def __len__(self) -> int:
        attempt, size = open_attempt(), int(self._stock.__len__())
        return size if attempt is None else size + int(self.staged.count_added(attempt))

    def __iter__(self) -> Any:
        if open_attempt() is None:
            return self._stock.__iter__()
        return (key for key, _ in self.staged_items())

    def staged_items(self) -> Any:
        return self.staged.items(open_attempt(), self.staged.committed_items())

    def keys(self) -> Any:
        return self._stock.keys() if open_attempt() is None else KeysView(self)

    def items(self) -> Any:
        return self._stock.items() if open_attempt() is None else _Items(self)

    def values(self) -> Any:
        return self._stock.values() if open_attempt() is None else _Values(self)

    @property
    def _stock(self) -> Any:
        return super()


class _Items(ItemsView[Any, Any]):
    _mapping: Any

    def __iter__(self) -> Any:
        return self._mapping.staged_items()


class _Values(ValuesView[Any]):
    _mapping: Any

    def __iter__(self) -> Any:
        return (value for _, value in self._mapping.staged_items())
