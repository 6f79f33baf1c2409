"""From a data set's settings to its decoded images. They are decoded only if the cache has no valid copy."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from filelock import FileLock

from mers_ray.common.errors import SettingError
from mers_ray.common.locks import require_locks
from mers_ray.common.wording import counted
from mers_ray.data.base import SCENARIO_SETTINGS, Dataset
from mers_ray.data.decoded import Decoded, decoded_path, read_decoded, write_decoded
from mers_ray.data.decoding import state_of_files
from mers_ray.data.loaded import Loaded, load
from mers_ray.data.subset import Subset, narrowed, of_classes, subset_for
from mers_ray.identity.components import code_of
from mers_ray.identity.versions import DECODING_VERSION
from mers_ray.store.files import digest, read_json, write_json


@dataclass(frozen=True)
class Entry:
    """A subset of a source that has been decoded."""

    key: str
    subset: Subset
    state: str | None  # a hash of the files' state when they were read. With None, the images are never reused
    bits: int
    with_more_frames: int
    described: dict[str, Any]  # what `Decoded` says about the source


def source_key(dataset: Dataset) -> str:
    """Return a key that is equal for data settings that load the same images."""
    return digest([dataset.model_dump(exclude=set(SCENARIO_SETTINGS)), code_of(type(dataset))])


def open_decoded(dataset: Dataset, others: Sequence[Dataset] = ()) -> Decoded:
    """Return at least the images that `dataset` uses. `others` are the sweep's other settings of the same source."""
    index = decoded_path(f"{source_key(dataset)}.subsets")
    index.parent.mkdir(parents=True, exist_ok=True)
    require_locks(index.parent, "MERS_RAY_CACHE")
    with FileLock(index.with_suffix(".lock")), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # it warns of metadata that we do not use
        stored = (read_json(index) or {}).get("entries", [])
        entries = [Entry(**entry | {"subset": Subset(**entry["subset"])}) for entry in stored]
        wanted = partial(subset_for, dataset, others)

        state = _state_of_source(dataset)
        if state and (found := _find(entries, wanted, lambda _: state)):
            return _with_sentences(*found, found[0].described)
        loaded = load(dataset)
        described = _described(loaded)
        state_of_listing = partial(_state_of_listing, dataset, loaded)
        if loaded.lists_files and (found := _find(entries, wanted, lambda e: state_of_listing(e.subset, bool(e.bits)))):
            return _with_sentences(*found, described)

        subset = wanted(loaded.class_names, loaded.pretrain_classes)
        # The state is taken before decoding, so that a file which changes meanwhile is noticed next time.
        state = state_of_listing(subset, False) if loaded.lists_files else state or _state_of_source(dataset)
        splits = narrowed(dataset, loaded, subset)
        key, findings = write_decoded(loaded, splits, dataset.image_size, index.with_suffix(".unfinished"))
        if findings.bits:
            state = state_of_listing(subset, True)
        entry = Entry(key, subset, state, findings.bits, findings.with_more_frames, described)
        kept = [entry, *(other for other in entries if not subset.covers(other.subset))]
        write_json(index, {"entries": [asdict(one) for one in kept]})
    decoded = read_decoded(key)
    assert decoded is not None
    return _with_sentences(entry, decoded, described)


def _find(
    entries: list[Entry], wanted: Callable[[list[str], int], Subset], state_now: Callable[[Entry], str | None]
) -> tuple[Entry, Decoded] | None:
    for entry in entries:
        with suppress(SettingError):  # the classes may have changed since
            decoded = read_decoded(entry.key)
            covers = decoded and entry.subset.covers(wanted(decoded.class_names, decoded.pretrain_classes))
            if decoded and covers and entry.state == state_now(entry):
                return entry, decoded
    return None


def _state_of_source(dataset: Dataset) -> str | None:
    files = dataset.files() if dataset.is_present() else None
    return None if files is None else digest([state_of_files(files), DECODING_VERSION])


def _state_of_listing(dataset: Dataset, loaded: Loaded, subset: Subset, has_16_bits: bool) -> str:
    """Hash the state of the subset's files. Other classes count only if they decide the size or the 16-bit scale."""
    all_count = has_16_bits or not dataset.image_size
    parts: list[Any] = [loaded.class_names, loaded.pretrain_classes, loaded.test_share, DECODING_VERSION]
    for split in (loaded.splits if all_count else of_classes(loaded, subset.classes)).values():
        times = [] if split.times is None else split.times.tolist()
        labels_and_times = hashlib.sha256(split.labels.tobytes() + repr(times).encode())
        parts += [state_of_files(split.images), len(split.labels), labels_and_times.hexdigest()]
    return digest(parts)


def _described(loaded: Loaded) -> dict[str, Any]:
    found = {name: len(split.labels) for name, split in loaded.splits.items()}
    return {"found": found, "split_origin": loaded.split_origin, "notes": loaded.notes}


def _with_sentences(entry: Entry, decoded: Decoded, described: dict[str, Any]) -> Decoded:
    """Add this source's counts and notes. Sources with equal images share them in the cache, but not their notes."""
    notes = list(described["notes"])
    if entry.bits:
        white = 2**entry.bits - 1
        notes.append(f"The 16-bit images use {entry.bits} bits, so the value {white:,} is read as white.")
    if entry.with_more_frames:
        files = counted(entry.with_more_frames, "file")
        notes.append(f"Skipped all but the first frame of {files} with several frames or pages.")
    return replace(decoded, found=described["found"], split_origin=described["split_origin"], notes=tuple(notes))
