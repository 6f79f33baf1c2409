"""The grid's combinations, with `exclude` and `include` as in a GitHub Actions matrix."""

import math
from dataclasses import dataclass, field
from itertools import combinations, product

from mers_ray.common.errors import InputError
from mers_ray.config.entries import Entries, overlay, split_key, whole_setting
from mers_ray.config.sweep_file import Axes, SweepFile

MOST_COMBINATIONS = 100_000


@dataclass
class _Cell:
    axes: Entries
    overrides: Entries
    included: Entries = field(default_factory=dict)


def expand(sweep: SweepFile) -> list[Entries]:
    """The settings of each combination: `base`, then the axes, then `include`, then `--set`."""
    free = {key: values for key, values in sweep.grid.items() if key not in sweep.overrides}
    pinned = {key: values for key, values in sweep.overrides.items() if key in sweep.grid}
    _check_axes(sweep, free)
    overrides = [overlay(*choice) for choice in product(*sweep.overrides.values())]
    cells = [
        _Cell({key: entry for part in choice for key, entry in part.items()}, override)
        for choice in product(*free.values())
        for override in overrides
    ]
    if sweep.include and not sweep.grid:
        cells = []  # then the entries are the runs
    if sweep.exclude:
        cells = [cell for cell in cells if not _is_excluded(sweep, cell)]

    added = []
    for rule in sweep.include:
        if "seed" in sweep.overrides and not any(_agrees(rule, cell.axes, free) for cell in cells):
            # The entry adds an arm, and `--set seed` gives that the same seeds as all others.
            rule = {key: entry for key, entry in rule.items() if key != "seed"}
        allowed = [override for override in overrides if _agrees(rule, _pins(override, pinned), pinned)]
        matches = [cell for cell in cells if cell.overrides in allowed and _agrees(rule, cell.axes, free)]
        for cell in matches:
            cell.included = overlay(cell.included, rule)
        added += [] if matches else [_Cell(rule, override) for override in allowed]
    return [overlay(sweep.base, cell.axes, cell.included, cell.overrides) for cell in cells + added]


def check_exclude(sweep: SweepFile) -> None:
    """Refuse an `exclude` rule that can match nothing. It is a mistake, and would keep runs that were meant to go."""
    axes = [*sweep.grid.values(), *sweep.overrides.values()]
    for key, entry in (item for rule in sweep.exclude for item in rule.items()):
        offered = [layer[key].value for layer in [sweep.base, *(v for a in axes for v in a)] if key in layer]
        if entry.value not in offered and not entry.origin.inherited:
            hint = f"Its values are {list(dict.fromkeys(map(_shown, offered)))}." if offered else "It is no axis."
            raise entry.origin.error(f"no combination has {key} = {_shown(entry.value)}. {hint}")


def _shown(value: object) -> str:
    return "+".join(value) if isinstance(value, tuple) else str(value)


def _is_excluded(sweep: SweepFile, cell: _Cell) -> bool:
    settings = (sweep.base | cell.axes | cell.overrides).items()
    return any(all(item in settings for item in rule.items()) for rule in sweep.exclude)


def _agrees(rule: Entries, values: Entries, axes: Axes) -> bool:
    """Whether `rule` can be added to a combination without changing the value of an axis."""
    for key, entry in rule.items():
        # `{name: maxherding, sigma: 1}` is another value of the selector axis than `maxherding`.
        is_part_of_an_axis = split_key(key)[0] in axes and entry.origin.beside_name
        is_for_one_embedding = whole_setting(key) != key and whole_setting(key) in axes
        if (key in values or is_part_of_an_axis or is_for_one_embedding) and values.get(key) != entry:
            return False
    return True


def _pins(override: Entries, pinned: Axes) -> Entries:
    return {key: entry for key, entry in override.items() if key in pinned or key.rpartition(".")[0] in pinned}


def _check_axes(sweep: SweepFile, free: Axes) -> None:
    count = math.prod(len(values) for values in (free | sweep.overrides).values())
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"{sweep.path}: grid: {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. Split the sweep."
        )
    keys = [{key: entry for value in values for key, entry in value.items()} for values in free.values()]
    for first, second in combinations(keys, 2):
        for key in first.keys() & second.keys():
            raise second[key].origin.error(f"{key} is also set at {first[key].origin.place}. Remove one.")
