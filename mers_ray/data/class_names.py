"""The order of classes that come without one."""

import re
from collections.abc import Iterable

WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0+)?")


def meaning(label: str) -> tuple[int, int, str]:
    """Equal for labels that may be one class, such as `Cat` and `cat`. It sorts numbers by value, and then words."""
    visible = "".join(filter(str.isprintable, label))
    return (0, int(number[1]), "") if (number := WHOLE_NUMBER.fullmatch(visible)) else (1, 0, visible.casefold())


def sorted_labels(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda label: (meaning(label), label))


def sorted_folder_names(names: Iterable[str]) -> list[str]:
    """As torchvision sorts them, except that whole numbers take their places by value: 2 before 10."""
    in_order = sorted(names)
    numbers = iter(sorted_labels(filter(WHOLE_NUMBER.fullmatch, in_order)))
    return [next(numbers) if WHOLE_NUMBER.fullmatch(name) else name for name in in_order]
