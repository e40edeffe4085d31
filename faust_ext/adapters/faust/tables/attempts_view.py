"""Makes a table's store answer an attempt from its ``StagedTable``, and other code as before."""

from collections.abc import Hashable, ItemsView, Iterator, KeysView, ValuesView

from faust.stores.base import Store

from faust_ext.adapters.faust.tables.staged_table import StagedTable
from faust_ext.core.transactions.writes import ABSENT
from faust_ext.engine.exactly_once.current import open_attempt


def show_attempts(store: Store[Hashable, object], staged: StagedTable) -> None:
    store.__class__ = type(type(store).__name__, (_AttemptsView, type(store)), {})
    assert isinstance(store, _AttemptsView)
    store.staged = staged


class _AttemptsView(Store[Hashable, object]):
    """Comes before the store's own class, to which it leaves all that no attempt asks."""

    staged: StagedTable

    def __contains__(self, key: object) -> bool:
        attempt = open_attempt()
        return super().__contains__(key) if attempt is None else self.staged.has(attempt, key)

    def __getitem__(self, key: Hashable) -> object:
        attempt = open_attempt()
        return super().__getitem__(key) if attempt is None else self.staged.get(attempt, key)

    def __setitem__(self, key: Hashable, value: object) -> None:
        if (attempt := open_attempt()) is None:
            super().__setitem__(key, value)
        else:
            self.staged.set(attempt, key, value)

    def __delitem__(self, key: Hashable) -> None:
        if (attempt := open_attempt()) is None:
            super().__delitem__(key)
        else:
            self.staged.set(attempt, key, ABSENT)

    def update(self, *args: object, **kwargs: object) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def clear(self) -> None:
        if open_attempt() is None:  # otherwise the table has staged the deletion of each key
            super().clear()

    def __len__(self) -> int:
        attempt, size = open_attempt(), super().__len__()
        return size if attempt is None else size + self.staged.count_added(attempt)

    def __iter__(self) -> Iterator[Hashable]:
        if open_attempt() is None:
            return super().__iter__()
        return (key for key, _ in self.staged_items())

    def staged_items(self) -> Iterator[tuple[Hashable, object]]:
        attempt = open_attempt()
        return iter(super().items()) if attempt is None else self.staged.items(attempt)

    def keys(self) -> KeysView[Hashable]:
        return super().keys() if open_attempt() is None else KeysView(self)

    def items(self) -> ItemsView[Hashable, object]:
        return super().items() if open_attempt() is None else _Items(self)

    def values(self) -> ValuesView[object]:
        return super().values() if open_attempt() is None else _Values(self)


class _Items(ItemsView[Hashable, object]):
    _mapping: _AttemptsView

    def __iter__(self) -> Iterator[tuple[Hashable, object]]:
        return self._mapping.staged_items()


class _Values(ValuesView[object]):
    _mapping: _AttemptsView

    def __iter__(self) -> Iterator[object]:
        return (value for _, value in self._mapping.staged_items())
