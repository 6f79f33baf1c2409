"""Helpers that put counts and lists into messages."""

from collections.abc import Sequence

MOST_LISTED = 5
MOST_LINES = 20


def counted(count: int, singular: str, plural: str = "") -> str:
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def first_few(items: Sequence[str], most: int = MOST_LISTED) -> str:
    listed = ", ".join(items[:most])
    left_out = len(items) - most
    return f"{listed} and {left_out:,} more" if left_out > 0 else listed


def in_lines(items: Sequence[str]) -> str:
    """Put each item on an indented line of its own. Those beyond `MOST_LINES` are only counted."""
    lines = list(items[:MOST_LINES])
    if len(items) > MOST_LINES:
        lines.append(f"and {len(items) - MOST_LINES:,} more")
    return "".join(f"\n  {line}" for line in lines)


def shortened(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"
