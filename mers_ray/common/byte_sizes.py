"""Sizes such as `300 kB`. Converting them to text and back is exact, since a run's settings hold them as text."""

import re
from decimal import Decimal

DECIMAL_UNITS = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9}
UNITS = {**DECIMAL_UNITS, "": 1, "bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def parse_bytes(typed: object) -> int | None:
    """Return the number of bytes, or None if `typed` is not a size. A fraction of a byte is dropped."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([A-Za-z]*)", str(typed).strip())
    factors = {unit.lower(): factor for unit, factor in UNITS.items()}
    if not match or match[2].lower() not in factors:
        return None
    return int(Decimal(match[1]) * factors[match[2].lower()])


def bytes_text(count: int) -> str:
    unit = [unit for unit, factor in DECIMAL_UNITS.items() if factor <= max(count, 1)][-1]
    return f"{(Decimal(count) / DECIMAL_UNITS[unit]).normalize():f} {unit}"


def limit_in_bytes(buffer_size: int | str) -> int | None:
    """Return a run's `buffer_size` in bytes, or None if it is a number of images or `all`."""
    return parse_bytes(buffer_size) if isinstance(buffer_size, str) else None
