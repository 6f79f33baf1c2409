"""Storing exact values of any size in MLflow's tags.

One search returns the tags of a thousand runs, while a metric's history or an artifact takes a request for each run. A
tag holds only a few thousand characters, so a value is compressed and cut into numbered tags. One more tag has their
number and a checksum.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from mers_ray.common.errors import InputError
from mers_ray.store.files import FORMAT, digest

PREFIX = "mlflow.mers_ray."  # MLflow's UI hides tags that start with `mlflow.`
LONGEST_TAG = 5000  # what every kind of MLflow store accepts, for runs and for experiments


def pack(name: str, value: Any) -> dict[str, str]:
    """Return the tags that hold the value, in the order in which they have to be written."""
    content = json.dumps({"format": FORMAT, "value": value}, separators=(",", ":"))
    text = base64.b64encode(zlib.compress(content.encode())).decode()
    chunks = [text[start : start + LONGEST_TAG] for start in range(0, len(text), LONGEST_TAG)]
    tags = {f"{PREFIX}{name}.{number}": chunk for number, chunk in enumerate(chunks)}
    tags[PREFIX + name] = f"{len(chunks)} {digest(text)}"
    return tags


def unpack(name: str, tags: Mapping[str, str]) -> Any:
    """Return the value that the tags hold, or None if it is missing or was written only in part."""
    if PREFIX + name not in tags:
        return None
    count, checksum = tags[PREFIX + name].split()
    text = "".join(tags.get(f"{PREFIX}{name}.{number}", "") for number in range(int(count)))
    if digest(text) != checksum:
        return None
    content = json.loads(zlib.decompress(base64.b64decode(text)))
    if content["format"] > FORMAT:
        raise InputError(
            f"MLflow has the sweep in format {content['format']}, and this release reads {FORMAT}. Upgrade."
        )
    return content["value"]
