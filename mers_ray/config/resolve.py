"""From one combination's entries to a run's config, without the settings that the run does not use."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from mers_ray.budgeted.budget import BudgetSettings
from mers_ray.budgeted.distillation import TeacherLoss
from mers_ray.common.errors import SettingError
from mers_ray.common.registry import look_up
from mers_ray.common.settings import Settings, Usage
from mers_ray.config.entries import COMPONENTS, RECIPE, SCALARS, Entries, Entry, Origin
from mers_ray.config.parts import Part, read_part
from mers_ray.data.order import count_classes
from mers_ray.embeddings.base import Embedding, SslSettings
from mers_ray.learner.config import EPOCH_SETTINGS, REPLAY_SETTINGS, Recipe, RunConfig, TrainSettings
from mers_ray.methods.naive import Naive
from mers_ray.training.networks import ModelSettings

DEFAULTS = {
    "data": "digits",
    "method": "er_ace",
    "selector": "maxherding",
    "embeddings": ("model",),
    "sampler": "uniform",
    "distillation": "none",
    "correction": "none",
    "equal_compute": None,
}
BUDGETED_DEFAULTS = {  # the protocol of Prabhu et al. (2023)
    "method": "naive",
    "buffer_size": "all",
    "selector": "random",
    "train.batch_size": 1500,
    "train.lr": 0.1,
    "train.nesterov": False,
    "train.weight_decay": 0.0,
}


class Scalars(Settings):
    buffer_size: NonNegativeInt | Literal["all"] = 100
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


def resolve(entries: Entries, bf16: bool) -> tuple[RunConfig, set[str]]:
    """The config, and the keys that count as used. `bf16` is what `precision: auto` stands for."""
    if is_budgeted := any(key.startswith("budget.") for key in entries):
        entries = {key: Entry(value, Origin("", key, Path())) for key, value in BUDGETED_DEFAULTS.items()} | entries
    scalars = Scalars.parse("", {key: entries[key].value for key in SCALARS if key in entries})
    data, method = _component("data", entries, Usage()), _component("method", entries, Usage())
    count_classes(data.value, data.value.class_count)
    model = read_part(ModelSettings, "model", entries, Usage(), entries["model"].value if "model" in entries else None)
    steps = [_component(key, entries, Usage()) for key in RECIPE if isinstance(method.value, Naive)]
    recipe = Recipe(*(step.value for step in steps)) if steps else None
    usage = Usage(
        _name("embeddings", entries) if _class("selector", entries).uses_embeddings else (),
        method.value.admits_new_classes,
        recipe is not None,
        recipe is not None and isinstance(recipe.distillation, TeacherLoss),
        data.value.pretrain_classes > 0,
    )
    budget = [read_part(BudgetSettings, "budget", entries, usage)] if is_budgeted else []
    selector = _component("selector", entries, usage)
    embeddings, matched, ssl = _embedding_parts(entries, usage)
    train = read_part(TrainSettings, "train", entries, usage)
    unused_train = {*(EPOCH_SETTINGS if budget else ()), *(REPLAY_SETTINGS if recipe else ())}

    always: list[Part[Any]] = [data, model, *steps, *budget]
    selection: list[Part[Any]] = [*embeddings, *matched, *ssl]
    by_sampler = recipe is not None and recipe.uses_selector
    accepted = {*SCALARS, *(key for part in (*always, method, train) for key in part.accepted)}
    accepted -= {f"train.{key}" for key in unused_train}
    if scalars.buffer_size != "all" or by_sampler:
        accepted |= {key for part in (selector, *selection) for key in part.accepted}
        accepted |= {*(["embeddings"] if embeddings else []), *([] if _trains(embeddings) else ["equal_compute"])}

    # The bounds never replay, or never select. Their file may still say how the other runs do.
    buffer_size = scalars.buffer_size if data.value.episodes > 1 or usage.pretrains else 0
    if not buffer_size:
        required = [f"method.{name}" for name, field in type(method.value).model_fields.items() if field.is_required()]
        kept = {key: entry for key, entry in entries.items() if key in required}
        method = read_part(type(method.value), "method", kept, usage, method.value.name)
        unused_train |= REPLAY_SETTINGS
    if not (selects := buffer_size not in (0, "all")):
        embeddings, matched, ssl, selection = [], [], [], []
    has_selector = selects or by_sampler
    resolved_train = _resolved_train(train.value, method.value.default_lr, bf16, unused_train)

    settings = {key: value for part in (*always, method) for key, value in part.settings.items()}
    settings |= {f"train.{key}": value for key, value in resolved_train if key not in unused_train}
    settings |= selector.settings if has_selector else {}
    settings |= {"embeddings": "+".join(usage.embeddings)} if embeddings else {}
    settings |= {key: value for part in selection for key, value in part.settings.items()}
    config = RunConfig(
        data.value,
        model.value,
        resolved_train,
        method.value,
        selector.value if has_selector else None,
        tuple(embedding.value for embedding in embeddings),
        ssl[0].value if ssl else None,
        buffer_size,
        scalars.seed,
        budget[0].value if budget else None,
        recipe,
        matched[0].value if matched else None,
        settings | {"buffer_size": buffer_size, "seed": scalars.seed},
    )
    _check_combination(config, usage)
    return config, accepted


def _embedding_parts(entries: Entries, usage: Usage) -> tuple[list[Part[Any]], list[Part[Any]], list[Part[Any]]]:
    """The run's embeddings, the one whose cost it gets if it trains none, and the settings of that training."""

    def part(name: str) -> Part[Any]:
        return read_part(look_up(Embedding, name)[1], f"embeddings.{name}", entries, usage, name)

    embeddings, matched = list(map(part, usage.embeddings)), []
    if (name := _name("equal_compute", entries)) and not _trains(embeddings):
        matched = [replace(part(name), settings={"equal_compute": name, **part(name).settings})]
    return embeddings, matched, [read_part(SslSettings, "ssl", entries, usage)] if _trains(embeddings + matched) else []


def _trains(embeddings: list[Part[Any]]) -> bool:
    return any("training" in embedding.value.needs for embedding in embeddings)


def _resolved_train(train: TrainSettings, default_lr: float, bf16: bool, unused: set[str]) -> TrainSettings:
    return train.model_copy(
        update={
            "lr": train.lr or default_lr,
            "precision": ("bf16" if bf16 else "fp32") if train.precision == "auto" else train.precision,
            "replay_batch_size": train.replay_batch_size or train.batch_size,
            **{key: TrainSettings.model_fields[key].default for key in unused},
        }
    )


def _check_combination(config: RunConfig, usage: Usage) -> None:
    method, recipe, data = config.method, config.recipe, config.data
    if any(size < 1 for size in config.replay_draws):
        raise SettingError("method", f"'{method.name}' asks for an empty draw from the buffer.")
    if not config.budget and (recipe or data.pretrain_classes):
        raise SettingError("method" if recipe else "data.pretrain_classes", "it needs a budget. Set budget.iterations.")
    if config.budget and data.pretrain_classes and not (config.budget.pretrain_iterations or config.model.pretrained):
        raise SettingError("data.pretrain_classes", "set budget.pretrain_iterations, or use a pretrained model.")
    if method.stores_logits and config.buffer_size == "all":
        raise SettingError(
            "buffer_size", f"'{method.name}' stores logits for each exemplar, so it needs a number here."
        )
    if recipe and recipe.correction.needs_class_stream and data.stream != "class":
        raise SettingError(
            "correction",
            f"'{recipe.correction.name}' sets new classes against old ones, and on a {data.stream} stream classes "
            "recur. Leave that combination out with `exclude`.",
        )
    if recipe and recipe.uses_selector and usage.embeddings not in ((), ("model",)):
        raise SettingError("embeddings", "the sampler 'selector' has only the classifier's features. Use [model].")


def _name(key: str, entries: Entries) -> Any:
    return entries[key].value if key in entries else DEFAULTS[key]


def _class(section: str, entries: Entries) -> Any:
    return look_up(COMPONENTS[section], _name(section, entries))[1]


def _component(section: str, entries: Entries, usage: Usage) -> Part[Any]:
    name, cls = look_up(COMPONENTS[section], _name(section, entries))
    return read_part(cls, section, entries, usage, name)
