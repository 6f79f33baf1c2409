"""Sorting the classes of a data set that gives no order for them."""

import re
from collections.abc import Iterable

WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0+)?")


def meaning(label: str) -> tuple[int, int, str]:
    """Return a key that sorts numbers by value, and then words.

    It is equal for labels that may be one class, such as `Cat` and `cat`.
    """
    visible = "".join(filter(str.isprintable, label))
    return (0, int(number[1]), "") if (number := WHOLE_NUMBER.fullmatch(visible)) else (1, 0, visible.casefold())


def sorted_labels(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda label: (meaning(label), label))


def sorted_folder_names(names: Iterable[str]) -> list[str]:
    """Sort as torchvision does, except that whole numbers are ordered by value, so 2 comes before 10."""
    in_order = sorted(names)
    numbers = iter(sorted_labels(filter(WHOLE_NUMBER.fullmatch, in_order)))
    return [next(numbers) if WHOLE_NUMBER.fullmatch(name) else name for name in in_order]
