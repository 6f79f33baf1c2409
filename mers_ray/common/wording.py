"""Counts and lists, as they stand in sentences."""

from collections.abc import Sequence

MOST_LISTED = 5


def counted(count: int, singular: str, plural: str = "") -> str:
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def first_few(items: Sequence[str]) -> str:
    listed = ", ".join(items[:MOST_LISTED])
    left_out = len(items) - MOST_LISTED
    return f"{listed} and {left_out:,} more" if left_out > 0 else listed
