"""A sweep's unique runs. Planning needs no data, Ray or MLflow."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from mers_ray.common.errors import InputError, SettingError, one_line, suggest
from mers_ray.common.hardware import Hardware
from mers_ray.common.registry import Component
from mers_ray.config.entries import Entries, Origin, split_key
from mers_ray.config.grid import check_exclude, expand
from mers_ray.config.resolve import resolve
from mers_ray.config.resources import Resources, ResourceSettings, fit_resources
from mers_ray.config.sweep_file import SweepFile
from mers_ray.learner.config import RunConfig
from mers_ray.results.across_methods import method_arm
from mers_ray.results.labels import label_of, parts_of
from mers_ray.results.names import full_arm_name
from mers_ray.results.prices import Prices
from mers_ray.results.rows import varying_keys


@dataclass(frozen=True)
class PlannedRun:
    config: RunConfig
    entries: Entries

    @property
    def has_auto_precision(self) -> bool:
        entry = self.entries.get("train.precision")
        return entry is None or entry.value == "auto"


@dataclass(frozen=True)
class Plan:
    sweep: SweepFile
    resources: Resources
    prices: Prices
    runs: list[PlannedRun]

    @property
    def labels(self) -> dict[str, str]:
        return {arm: entry.value for arm, entry in self.sweep.labels.items()}


def make_plan(sweep: SweepFile, machines: Sequence[Hardware]) -> Plan:
    with section_of(sweep, "resources") as typed:
        resources = fit_resources(ResourceSettings.parse("resources", typed), machines)
    with section_of(sweep, "prices") as typed:
        prices = Prices.parse("prices", typed)
    check_exclude(sweep)
    runs: dict[str, PlannedRun] = {}
    used: set[tuple[str, Origin]] = set()
    for entries in expand(sweep):
        with located(sweep, entries):
            config, keys = resolve(entries, resources.bf16)
        runs.setdefault(repr(sorted(config.settings.items())), PlannedRun(config, entries))
        used.update(_effective(entries, keys))
    if not runs:
        raise InputError(f"{sweep.path}: exclude: no combination is left. Remove a rule, or --set other values.")
    _check_all_used(sweep, used)
    plan = Plan(sweep, resources, prices, list(runs.values()))
    _check_labels(plan)
    return plan


@contextmanager
def section_of(sweep: SweepFile, name: str) -> Iterator[dict[str, Any]]:
    """Yield the values of a section such as `resources`. An error in the block then says where its key stands."""
    entries: Entries = getattr(sweep, name)
    with located(sweep, {f"{name}.{key}": entry for key, entry in entries.items()}):
        yield {key: entry.value for key, entry in entries.items()}


@contextmanager
def located(sweep: SweepFile, entries: Entries, part: object = None) -> Iterator[None]:
    """Turn an error about a key into one that says where the key stands."""
    try:
        yield
    except SettingError as error:
        key = error.key.removesuffix(".name")
        inside = [entry for name, entry in entries.items() if name.startswith(f"{key}.") and "." in key]
        for entry in [entries[key]] if key in entries else inside:
            raise entry.origin.error(error.problem) from None
        raise InputError(f"{sweep.path}: {error}") from None
    except Exception as error:
        if not isinstance(part, Component):
            raise
        problem = error if isinstance(error, InputError) else one_line(error)  # from a plug-in's own check
        raise InputError(f"{sweep.path}: {part.section}: '{part.name}': {problem}") from error


def _effective(entries: Entries, keys: set[str]) -> Iterable[tuple[str, Origin]]:
    return ((key, entry.origin) for key, entry in entries.items() if key in keys)


def _check_all_used(sweep: SweepFile, used: set[tuple[str, Origin]]) -> None:
    unpinned = sweep.without_pins().overrides
    axes = [value for values in (*sweep.grid.values(), *unpinned.values()) for value in values]
    # For a `--set` that pins an axis, check only the settings inside it. The key itself is checked with the axis.
    pins = [(key, value) for key in sweep.overrides.keys() & sweep.grid.keys() for value in sweep.overrides[key]]
    axes += [{inner: entry for inner, entry in value.items() if inner != key} for key, value in pins]
    unused = [
        (key, entry.origin)
        for layer in (sweep.base, *axes, *sweep.include)
        for key, entry in layer.items()
        if (key, entry.origin) not in used and not entry.origin.inherited
    ]
    # A value that another replaces, or that `exclude` removes, is not a mistake as long as some run uses its key.
    keys = {key for key, _ in used}
    unused = [
        (key, origin)
        for key, origin in unused
        if key not in keys or (origin.beside_name and "." in key and not origin.place.startswith("base"))
    ]
    if unused and sweep.overrides:
        # Nor is it a mistake if it would be used without `--set`.
        for wider in replace(sweep, overrides={}), sweep.without_pins():
            usable = _used_in(wider)
            unused = [item for item in unused if item not in usable]
    for key, origin in unused:
        raise origin.error(f"no run of this sweep uses {key}. Remove it, or add {_user_of(key)}.")


def _check_labels(plan: Plan) -> None:
    if not plan.sweep.labels:
        return
    runs = [run.config.settings for run in plan.runs]
    varying = varying_keys(runs)
    arms = {full_arm_name(run, varying) for run in runs}
    known = (
        arms | {word for arm in (*arms, *map(method_arm, runs)) for word in parts_of(arm)} | set(map(method_arm, runs))
    )
    for arm, entry in plan.sweep.labels.items():
        # A label may name an arm that `--set` has left out, or one of the extended file that the label comes from.
        if arm not in known and not (plan.sweep.overrides or entry.origin.inherited):
            raise entry.origin.error(f"the sweep has no such arm. {suggest(arm, arms)}")
    by_label: dict[str, str] = {}
    for arm in sorted(arms):
        if (other := by_label.setdefault(label := label_of(arm, plan.labels), arm)) != arm:
            raise InputError(
                f"{plan.sweep.path}: labels: {other} and {arm} would both be called '{label}'. Change one."
            )


def _used_in(sweep: SweepFile) -> set[tuple[str, Origin]]:
    used: set[tuple[str, Origin]] = set()
    for entries in expand(sweep):
        try:
            used.update(_effective(entries, resolve(entries, bf16=False)[1]))
        except SettingError:  # a file may be incomplete without its `--set`
            used.update(_effective(entries, set(entries)))
    return used


def _user_of(key: str) -> str:
    section = split_key(key)[0]
    if key.startswith("selector.alpha"):
        return "a coverage selector with two or more embeddings"
    if key == "embeddings":
        return "a selector that uses embeddings"
    if key == "train.epochs":
        return "a run without a budget"
    if key in ("train.lr_step", "train.lr_decay"):
        return "a run without a budget whose schedule reads it, such as step"
    if key in ("selector", "buffer_policy", "codec"):
        return "a buffer_size other than all"
    if key.removeprefix("train.") in ("momentum", "nesterov", "weight_decay"):
        return "an optimizer that reads it, such as sgd"
    if key == "train.evaluate_every":
        return "a method that can predict in mid-episode, as icarl and gdumb cannot"
    if key == "data.first_episode_classes":
        return "a class stream of two or more episodes"
    if key == "sampler":
        return "budget.iterations, with the method naive"
    if key in ("distillation", "correction"):
        return "a method that takes it, such as er. The correction ace is for the method naive alone"
    return {
        "equal_compute": "an arm that trains no self-supervised embedding",
        "budget": "a run that it applies to (see docs/budgeted.md)",
        "train": "a method that draws replay batches",
        "ssl": "a self-supervised embedding, such as simclr",
        "embeddings": "that embedding, with a selector that uses embeddings",
        "model": "a ResNet that is trained from scratch",
        "metrics": "that metric to `metrics`",
        "data": "a data set that has this setting",
    }.get(section, f"a {section} that uses it")
