"""The earlier forms of a sweep: what it showed before its settings, code or data changed."""

import time
from collections import defaultdict
from pathlib import Path

from mers_ray.common.wording import first_few
from mers_ray.results.run_list import EARLIER, FILE, RunList, earlier_forms, last_run_list, read_run_list
from mers_ray.store.files import atomic_write
from mers_ray.store.folder import Store

KEPT_FILES = ("results.csv", "best.yaml", FILE)  # the run list is last, since it marks the folder as a form
REPORT = "report"


def keep_earlier_form(folder: Path, new: RunList, store: Store) -> Path | None:
    """If the new run list would leave out stored work, copy the folder's files to `earlier/N`, and return that."""
    if not (old := last_run_list(folder)):
        return None
    left_out = [run_id for run_id in old.runs if run_id not in new.runs and store.record(run_id)]
    left_out += [key for key in old.tuning.searches if key not in new.tuning.searches]
    if not left_out:
        return None
    forms = earlier_forms(folder)
    same = [form for form in forms if _members(read_run_list(form)) == _members(old)]
    kept = same[0] if same else folder / EARLIER / str(int(forms[-1].name) + 1 if forms else 1)
    for name in KEPT_FILES:
        if (folder / name).exists():
            with atomic_write(kept / name) as file:
                file.write((folder / name).read_bytes())
    if (folder / REPORT).is_dir():  # if it stayed, it would be taken for the new form's report
        store.set_aside(kept / REPORT)
        (folder / REPORT).rename(kept / REPORT)
    return kept


def shown_runs(folder: Path) -> list[str]:
    """The ids of the runs in all the sweep's forms, the most recently shown first."""
    forms = [folder, *sorted(earlier_forms(folder), key=_replaced_at, reverse=True)]
    return [run_id for form in forms if (run_list := last_run_list(form)) for run_id in run_list.runs]


def describe_form(form: Path) -> str:
    """How an earlier form differs from the present one, and when it was replaced."""
    then, now = _values(read_run_list(form)), _values(read_run_list(form.parents[1]))
    differing = [key for key in then if then[key].keys() != now.get(key, {}).keys()]
    differing.sort(key=lambda key: key not in now)  # a setting that the present form lacks says less
    settings = [f"{key}={','.join(then[key])}" for key in differing]
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(_replaced_at(form)))
    return f"{first_few(settings) or 'the same settings, with other code or data'}; until {when}"


def _values(run_list: RunList) -> dict[str, dict[str, None]]:
    """Return each setting's values, in the order in which the runs have them."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for settings in run_list.runs.values():
        for key, value in settings.items():
            values[key][str(value)] = None
    return values


def _replaced_at(form: Path) -> float:
    return (form / FILE).stat().st_mtime


def _members(run_list: RunList) -> set[str]:
    return {*run_list.runs, *run_list.tuning.searches}
