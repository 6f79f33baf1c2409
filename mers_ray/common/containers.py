"""A dict and a list that pass each value through `copy` as it is put into them."""

from collections.abc import Callable, Iterable
from typing import Any, Self, SupportsIndex

Copy = Callable[[Any], Any]


class CopyingDict(dict[Any, Any]):
    def __init__(self, items: dict[Any, Any], copy: Copy) -> None:
        super().__init__(items)
        self._copy = copy

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, self._copy(value))

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *others: Any, **named: Any) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class CopyingList(list[Any]):
    def __init__(self, items: Iterable[Any], copy: Copy) -> None:
        super().__init__(items)
        self._copy = copy

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, map(self._copy, value) if isinstance(index, slice) else self._copy(value))

    def append(self, value: Any) -> None:
        super().append(self._copy(value))

    def insert(self, index: SupportsIndex, value: Any) -> None:
        super().insert(index, self._copy(value))

    def extend(self, values: Iterable[Any]) -> None:
        super().extend([self._copy(value) for value in values])

    def __iadd__(self, values: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(values)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
