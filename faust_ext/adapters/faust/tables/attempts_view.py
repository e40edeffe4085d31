"""Makes a table's store answer an attempt from its ``StagedTable``, and other code as before."""

from collections.abc import Hashable, ItemsView, Iterator, KeysView, ValuesView

from faust.stores.base import Store

from faust_ext.adapters.faust.tables.staged_table import StagedTable
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.writes import ABSENT
from faust_ext.engine.exactly_once.current import open_attempt


def show_attempts(store: Store[Hashable, object], staged: StagedTable) -> None:
    store.__class__ = type(type(store).__name__, (_AttemptsView, type(store)), {})
    assert isinstance(store, _AttemptsView)
    store.staged = staged


class _AttemptsView(Store[Hashable, object]):
    """Comes before the store's own class, to which it leaves all that no attempt asks."""

    staged: StagedTable

    def _view(self) -> Attempt | None:
        """Reads of one key spell this out, to save a call for each."""
        return open_attempt() or self.staged.outside_view()

    def __contains__(self, key: object) -> bool:
        attempt = open_attempt() or self.staged.outside_view()
        return super().__contains__(key) if attempt is None else self.staged.has(attempt, key)

    def __getitem__(self, key: Hashable) -> object:
        attempt = open_attempt() or self.staged.outside_view()
        return super().__getitem__(key) if attempt is None else self.staged.get(attempt, key)

    def __setitem__(self, key: Hashable, value: object) -> None:
        if (attempt := open_attempt()) is not None:
            self.staged.set(attempt, key, value)
        elif not self.staged.set_outside(key, value):
            super().__setitem__(key, value)

    def __delitem__(self, key: Hashable) -> None:
        if (attempt := open_attempt()) is not None:
            self.staged.set(attempt, key, ABSENT)
        elif not self.staged.set_outside(key, ABSENT):
            super().__delitem__(key)

    def update(self, *args: object, **kwargs: object) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def clear(self) -> None:
        """The table has just deleted each key in its changelog. Staged deletions show already."""
        if self._view() is None:
            super().clear()
        elif open_attempt() is None:
            for key in list(self):
                super().__delitem__(key)

    def __len__(self) -> int:
        attempt, size = self._view(), super().__len__()
        return size if attempt is None else size + self.staged.count_added(attempt)

    def __iter__(self) -> Iterator[Hashable]:
        if self._view() is None:
            return super().__iter__()
        return (key for key, _ in self.staged_items())

    def staged_items(self) -> Iterator[tuple[Hashable, object]]:
        attempt = self._view()
        return iter(super().items()) if attempt is None else self.staged.items(attempt)

    def keys(self) -> KeysView[Hashable]:
        return super().keys() if self._view() is None else KeysView(self)

    def items(self) -> ItemsView[Hashable, object]:
        return super().items() if self._view() is None else _Items(self)

    def values(self) -> ValuesView[object]:
        return super().values() if self._view() is None else _Values(self)


class _Items(ItemsView[Hashable, object]):
    _mapping: _AttemptsView

    def __iter__(self) -> Iterator[tuple[Hashable, object]]:
        return self._mapping.staged_items()


class _Values(ValuesView[object]):
    _mapping: _AttemptsView

    def __iter__(self) -> Iterator[object]:
        return (value for _, value in self._mapping.staged_items())
