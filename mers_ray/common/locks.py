"""Making sure that a folder's file locks work, before anything relies on them."""

import fcntl
import tempfile
from pathlib import Path

from mers_ray.common.errors import InputError

ADVICE = "Network storage may need a mount option for them, such as `flock` on Lustre."


def require_locks(folder: Path, setting: str) -> None:
    """Raise `InputError` if `flock` does not work in the folder.

    Without `flock`, filelock falls back to a marker file, which stays behind when a job is killed. `setting` is what
    the user changes to choose another folder.
    """
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".lock-test-") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            problem = None if is_locked(Path(file.name)) else "a second holder was let in"
        except OSError as error:
            problem = error.strerror
    if problem:
        raise InputError(f"{setting}: file locks do not work in {folder} ({problem}). Choose another folder. {ADVICE}")


def is_locked(path: Path) -> bool:
    with path.open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
