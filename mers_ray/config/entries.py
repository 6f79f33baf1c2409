"""Settings as typed, flattened to dotted keys. Each remembers where it stood, for messages and paths."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mers_ray.budgeted.budget import BudgetSettings
from mers_ray.budgeted.corrections import Correction
from mers_ray.budgeted.distillation import Distillation
from mers_ray.budgeted.samplers import Sampler
from mers_ray.common.errors import InputError, SettingError, suggest
from mers_ray.common.registry import look_up, registered
from mers_ray.common.settings import Settings
from mers_ray.data.base import Dataset
from mers_ray.embeddings.base import Embedding, SslSettings
from mers_ray.embeddings.self_supervised import SelfSupervised
from mers_ray.learner.config import TrainSettings
from mers_ray.methods.base import Method
from mers_ray.selectors.base import Selector
from mers_ray.training.networks import ModelSettings

RECIPE: dict[str, Any] = {"sampler": Sampler, "distillation": Distillation, "correction": Correction}
COMPONENTS: dict[str, Any] = {"data": Dataset, "method": Method, "selector": Selector, **RECIPE}
SECTIONS: dict[str, type[Settings]] = {
    "model": ModelSettings,
    "train": TrainSettings,
    "ssl": SslSettings,
    "budget": BudgetSettings,
}
NAMED = (*COMPONENTS, "model")  # `er` is short for `{name: er}`
SCALARS = ("buffer_size", "seed")
TOP_KEYS = (*COMPONENTS, *SECTIONS, "embeddings", *SCALARS, "equal_compute")


@dataclass(frozen=True)
class Origin:
    source: str  # the file, or `--set`
    place: str  # the dotted place within it
    folder: Path  # that its paths are relative to
    inherited: bool = False
    beside_name: bool = False  # as in `{name: maxherding, sigma: 1}`, and so meant for that very component

    def at(self, key: object) -> "Origin":
        separator = "." if self.place and not str(key).startswith("[") else ""
        return replace(self, place=f"{self.place}{separator}{key}")

    def error(self, problem: str) -> InputError:
        return InputError(": ".join(filter(None, [self.source, self.place, problem])))


@dataclass(frozen=True)
class Entry:
    value: Any
    origin: Origin = field(compare=False)


Entries = dict[str, Entry]


def flatten_all(mapping: Any, origin: Origin, prefix: str = "") -> Entries:
    if not isinstance(mapping, dict | None):
        raise origin.error(f"expected `key: value` pairs, found {mapping!r}.")
    entries: Entries = {}
    for key, value in (mapping or {}).items():
        for dotted, entry in flatten(f"{prefix}{key}", value, origin.at(key)).items():
            if dotted in entries:
                raise entry.origin.error(f"also set at {entries[dotted].origin.place}. Remove one.")
            entries[dotted] = entry
    return entries


def flatten(key: str, value: Any, origin: Origin) -> Entries:
    """`origin` is the place of `value`. Keys are checked here, and names get their canonical spelling."""
    try:
        if key == "embeddings" and not (isinstance(value, dict) and "name" not in value):
            return _flatten_embeddings(value, origin)
        if key in SCALARS:
            return {key: Entry("all" if str(value).strip().lower() == "all" else value, origin)}
        if key == "equal_compute":
            return {key: Entry(_matched_embedding(value), origin)}
        if key == "budget" and isinstance(value, int):
            raise SettingError(key, f"write it as budget.iterations: {value}.")
        if key in ("distillation", "correction") and (value is None or value is False):
            value = "none"
        if isinstance(value, dict) or (key in SECTIONS and value is None) or key in ("train", "ssl", "budget"):
            _check_head(key)
            is_named = isinstance(value, dict) and "name" in value
            return flatten_all(value, replace(origin, beside_name=origin.beside_name or is_named), f"{key}.")
        key = checked_key(key)
        if key in NAMED:
            value = look_up(COMPONENTS[key], value)[0] if key in COMPONENTS else _model_name(value)
        return {key: Entry(value, origin)}
    except SettingError as error:
        raise origin.error(error.problem) from None


def overlay(*layers: Entries) -> Entries:
    """Later layers win. One value for all embeddings also replaces an earlier layer's value for each."""
    merged: Entries = {}
    for layer in layers:
        for key in [key for key in merged if key.count(".") > 1]:
            if ".".join(key.split(".", 2)[:2]) in layer:
                del merged[key]
        merged |= layer
    return merged


def checked_key(key: str) -> str:
    """The canonical form of a dotted key that some run could use."""
    head, _, rest = key.partition(".")
    _check_head(key)
    if not rest or (head in NAMED and rest == "name"):
        return head
    classes: Iterable[type[Settings]]
    if head == "embeddings":
        name, _, rest = rest.rpartition(".") if ":" in rest else rest.partition(".")
        name, cls = look_up(Embedding, name or rest)
        head, classes = f"embeddings.{name}", [cls]
    elif head in (*SCALARS, "equal_compute"):
        raise SettingError(key, f"{head} is one value, and has no keys under it.")
    else:
        classes = [SECTIONS[head]] if head in SECTIONS else registered(COMPONENTS[head]).values()
    fields = {name for cls in classes for name in cls.model_fields}
    if (name := rest.partition(".")[0]) not in fields:
        raise SettingError(key, f"unknown key. {_elsewhere(name) or suggest(name, fields)}")
    return f"{head}.{rest}"


def _check_head(key: str) -> None:
    if (head := key.partition(".")[0]) not in TOP_KEYS:
        raise SettingError(key, f"unknown key. {_elsewhere(head) or suggest(head, TOP_KEYS)}")


def _elsewhere(name: str) -> str:
    """A suggestion for a known key in the wrong section."""
    sections = {key: [cls] for key, cls in SECTIONS.items()}
    sections |= {key: list(registered(base).values()) for key, base in COMPONENTS.items()}
    sections |= {f"embeddings.{key}": [cls] for key, cls in registered(Embedding).items()}
    homes = [f"'{key}.{name}'" for key, all_ in sections.items() if any(name in c.model_fields for c in all_)]
    homes += [f"'{name}', at the top"] if name in TOP_KEYS else []
    return f"Did you mean {' or '.join(homes)}?" if homes and name != "name" else ""


def _flatten_embeddings(value: Any, origin: Origin) -> Entries:
    entries: Entries = {}
    names = []
    for item in value.split("+") if isinstance(value, str) else value if isinstance(value, list) else [value]:
        settings = dict(item) if isinstance(item, dict) else {"name": item}
        names.append(look_up(Embedding, settings.pop("name", None))[0])
        entries |= flatten_all(settings, origin, f"embeddings.{names[-1]}.")
    if not names or len(set(names)) < len(names):
        raise SettingError("embeddings", f"list one or more, each once, as in [model, simclr]. Found {names}.")
    # A sum over embeddings has no order, so neither has a run's identity.
    return {"embeddings": Entry(tuple(sorted(names, key=lambda name: (name != "model", name))), origin)} | entries


def _matched_embedding(value: Any) -> str | None:
    if value is None or str(value).lower() in ("false", "none", "off", "no"):
        return None
    names = registered(SelfSupervised)
    with suppress(SettingError):
        return look_up(SelfSupervised, value)[0]
    raise SettingError("equal_compute", f"name the embedding whose cost the other arms get. {suggest(value, names)}")


def _model_name(value: Any) -> Any:
    spelled = re.fullmatch(r"resnet[-_ ]?(\d+)", str(value).strip(), re.IGNORECASE)
    return f"resnet{spelled[1]}" if spelled else value
