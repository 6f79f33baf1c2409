"""`runs/mlflow.id`: what tells this output folder from the others that use the same tracking server.

It lies beside the store, so that a folder whose store was deleted and computed again is still the same folder.
"""

import uuid
from contextlib import suppress
from pathlib import Path

from mers_ray.store.files import read_json, write_json

FILE = "mlflow.id"


def folder_id(out: Path) -> str:
    """A moved folder keeps its id, and a copy gets a new one. The caller holds the folder's MLflow lock."""
    here = out.resolve()
    known = read_json(here / FILE)
    if known and known["path"] == str(here):
        return known["id"]
    is_moved = known is not None and not _is_another_folder(Path(known["path"]), here, known["id"])
    identity = known["id"] if known and is_moved else uuid.uuid4().hex[:8]
    write_json(here / FILE, {"id": identity, "path": str(here)})
    return identity


def _is_another_folder(original: Path, here: Path, identity: str) -> bool:
    with suppress(OSError):  # it is gone, or is not ours to read
        theirs = read_json(original / FILE)
        return theirs is not None and theirs["id"] == identity and not original.samefile(here)
    return False
