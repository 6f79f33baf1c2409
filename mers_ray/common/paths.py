"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """As a shell does it: `~name` stays as it is if there is no such user. `Path.expanduser` would raise an error."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
