"""Reading and writing the store's files.

They are written atomically, carry a format number and load without running code.
"""

import hashlib
import io
import json
import logging
import os
import pickle
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mers_ray.common.errors import InputError

FORMAT = 3

log = logging.getLogger(__name__)


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], durable: bool = True) -> None:
    with atomic_write(path, durable) as file:
        file.write(json.dumps({"format": FORMAT, **content}, default=str).encode())


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    import torch  # here, so that `status`, `ui` and `report` start without it

    packed = io.BytesIO()  # if torch wrote to the file, a full disk would give an obscure RuntimeError
    torch.save({"format": FORMAT, **content}, packed)
    with atomic_write(path) as file:
        file.write(packed.getbuffer())


def read_json(path: Path) -> dict[str, Any] | None:
    """Return the file's content, or None if it is absent or damaged and so has to be computed again."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        log.warning("%s is damaged, and will be made again: %s", path, error)
        return None
    return _without_version(path, content)


def read_tensors(path: Path) -> dict[str, Any] | None:
    """Return the content of a `.pt` file, or None if it is absent or damaged and so has to be computed again."""
    import torch

    try:
        file = path.open("rb")
    except FileNotFoundError:
        return None
    try:
        with file:
            if damaged := zipfile.ZipFile(file).testzip():  # torch does not look at the checksums that it writes
                raise zipfile.BadZipFile(f"wrong checksum for {damaged}")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        log.warning("%s is damaged, and will be made again: %s", path, error)
        return None
    return _without_version(path, content)


def _without_version(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    if (version := content.pop("format")) > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade.")
    return content
