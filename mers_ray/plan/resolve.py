"""From one combination's entries to a run's config, without the settings that the run does not use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, NonNegativeInt

from mers_ray.common.errors import SettingError
from mers_ray.common.registry import look_up
from mers_ray.common.settings import Settings, Usage, admits
from mers_ray.data.scenario import count_classes
from mers_ray.embeddings.base import Embedding, SslSettings
from mers_ray.learner.config import REPLAY_SETTINGS, RunConfig, TrainSettings
from mers_ray.plan.entries import COMPONENTS, SCALARS, Entries
from mers_ray.selectors.coverage import OTHERS, ByEmbedding
from mers_ray.training.networks import ModelSettings

DEFAULTS = {"data": "digits", "method": "er_ace", "selector": "maxherding", "embeddings": ("model",)}

S = TypeVar("S", bound=Settings)


class Scalars(Settings):
    buffer_size: NonNegativeInt = 100
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


@dataclass(frozen=True)
class _Part(Generic[S]):
    value: S
    settings: dict[str, Any]  # those that it uses, by dotted key
    accepted: frozenset[str]  # the keys that have an effect on it


def resolve(entries: Entries, bf16: bool) -> tuple[RunConfig, set[str]]:
    """The config, and the keys that count as used. `bf16` is what `precision: auto` stands for."""
    scalars = Scalars.parse("", {key: entries[key].value for key in SCALARS if key in entries})
    data, method = _component("data", entries, Usage()), _component("method", entries, Usage())
    count_classes(data.value, data.value.class_count)
    model = _part(ModelSettings, "model", entries, Usage(), entries["model"].value if "model" in entries else None)

    names: tuple[str, ...] = ()
    if look_up(COMPONENTS["selector"], _name("selector", entries))[1].uses_embeddings:
        names = _name("embeddings", entries)
    usage = Usage(names, method.value.admits_new_classes)
    selector = _component("selector", entries, usage)
    embeddings = [_part(look_up(Embedding, name)[1], f"embeddings.{name}", entries, usage, name) for name in names]
    trains_ssl = any("training" in embedding.value.needs for embedding in embeddings)
    ssl = [_part(SslSettings, "ssl", entries, usage)] if trains_ssl else []
    typed_train = _part(TrainSettings, "train", entries, usage)
    parts: list[_Part[Any]] = [data, method, model, selector, typed_train, *embeddings, *ssl]
    accepted = {*SCALARS, *(["embeddings"] if names else []), *(key for part in parts for key in part.accepted)}

    # The two bounds never replay. Their file may still say how the other runs do.
    replays = scalars.buffer_size > 0 and data.value.episodes > 1
    if not replays:
        required = [f"method.{name}" for name, field in type(method.value).model_fields.items() if field.is_required()]
        kept = {key: entry for key, entry in entries.items() if key in required}
        method = _part(type(method.value), "method", kept, usage, method.value.name)
        embeddings, ssl = [], []
    train = _resolved_train(typed_train.value, method.value.default_lr, bf16, replays)
    buffer_size = scalars.buffer_size if replays else 0
    settings = data.settings | model.settings | method.settings
    settings |= {f"train.{key}": value for key, value in train if replays or key not in REPLAY_SETTINGS}
    if replays:
        settings |= selector.settings | ({"embeddings": "+".join(names)} if names else {})
    optional: list[_Part[Any]] = [*embeddings, *ssl]
    settings |= {key: value for part in optional for key, value in part.settings.items()}
    config = RunConfig(
        data.value,
        model.value,
        train,
        method.value,
        selector.value if replays else None,
        tuple(embedding.value for embedding in embeddings),
        ssl[0].value if ssl else None,
        buffer_size,
        scalars.seed,
        settings | {"buffer_size": buffer_size, "seed": scalars.seed},
    )
    if any(size < 1 for size in config.replay_draws):
        raise SettingError("method", f"'{config.method.name}' asks for an empty draw from the buffer.")
    return config, accepted


def _resolved_train(train: TrainSettings, default_lr: float, bf16: bool, replays: bool) -> TrainSettings:
    return train.model_copy(
        update={
            "lr": train.lr or default_lr,
            "precision": ("bf16" if bf16 else "fp32") if train.precision == "auto" else train.precision,
            "replay_batch_size": (train.replay_batch_size or train.batch_size) if replays else None,
            "joint_batch": train.joint_batch or not replays,
        }
    )


def _name(key: str, entries: Entries) -> Any:
    return entries[key].value if key in entries else DEFAULTS[key]


def _component(section: str, entries: Entries, usage: Usage) -> _Part[Any]:
    name, cls = look_up(COMPONENTS[section], _name(section, entries))
    return _part(cls, section, entries, usage, name)


def _part(cls: type[S], section: str, entries: Entries, usage: Usage, name: Any = None) -> _Part[S]:
    values: dict[str, Any] = {} if name is None else {"name": name}
    prefix = f"{section}."
    # Sorted, so that a value for all embeddings comes before the values for each.
    for key in sorted(key for key in entries if key.startswith(prefix)):
        field, _, inner = key.removeprefix(prefix).partition(".")
        if field not in cls.model_fields:
            continue
        value = entries[key].value
        if isinstance(value, str | int) and _is_path(cls, field):
            value = (entries[key].origin.folder / Path(str(value)).expanduser()).resolve()
        if inner:
            earlier = values.get(field, {})
            value = {**(earlier if isinstance(earlier, dict) else {OTHERS: earlier}), inner: value}
        values[field] = value
    return _parse(cls, section, _Keyed(values), usage)


@lru_cache(maxsize=4096)
def _is_path(cls: type[Settings], field: str) -> bool:
    return admits(cls.model_fields[field].annotation, Path)


class _Keyed:
    """Values that can key a cache. A grid repeats each of them many times."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self._text = values, repr(values)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self._text == other._text


@lru_cache(maxsize=4096)
def _parse(cls: type[S], section: str, typed: _Keyed, usage: Usage) -> _Part[S]:
    used = cls.parse(section, typed.values).used_settings(usage)
    used = {field: value for field, value in used.items() if value != {}}
    canonical = cls.parse(section, {field: _collapsed(value, usage) for field, value in used.items()})
    dumped, accepted = canonical.model_dump(mode="json"), set()
    settings: dict[str, Any] = {}
    for field, value in used.items():
        key = section if field == "name" else f"{section}.{field}"
        if field != "name" or "." not in section:  # an embedding's name is in its key
            settings |= dict(_dotted(key, dumped[field]))
        if isinstance(value, ByEmbedding):
            settings |= dict(_dotted(key, value))  # so that a column for one embedding has no holes
        accepted |= {key, f"{key}.{OTHERS}"}
    return _Part(canonical, settings, frozenset(accepted | settings.keys()))


def _collapsed(value: Any, usage: Usage) -> Any:
    """The same value for each embedding is one value for all."""
    if isinstance(value, ByEmbedding) and tuple(value) == usage.embeddings and len(set(map(repr, value.values()))) == 1:
        return value[usage.embeddings[0]]
    return value


def _dotted(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{key}.{inner}", item) for inner, item in value.items())
    else:
        yield key, value
