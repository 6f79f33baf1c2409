"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand `~` as a shell does. Unlike with `Path.expanduser`, `~name` of an unknown user is kept and is no error."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
