"""A sweep or a run as one zip file: its results, a sweep file that needs no other, its plug-ins and its versions."""

import json
import shlex
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from mers_ray.common.errors import InputError
from mers_ray.common.wording import counted, first_few
from mers_ray.results.rows import data_paths
from mers_ray.results.run_list import FILE, RunList, output_folder, read_run_list
from mers_ray.store.files import FORMAT, atomic_write
from mers_ray.store.folder import Store
from mers_ray.store.records import RunRecord

LEFT_OUT = ("checkpoint.pt", "progress.json")  # of a run that is under way

Contents = dict[str, Path | str]  # by path in the archive: a file to copy, or text


def write_archive(source: Path, file: Path | None) -> str:
    """Pack a sweep or a run, and return a message that tells the user what the file holds."""
    store, run_list = _read(source)
    records = {run_id: record for run_id in run_list.runs if (record := store.record(run_id))}
    if not records:
        raise InputError(f"no run of {source} has begun, so there is nothing to pack.")
    file = file or Path(f"{run_list.name}.zip")
    if file.exists():
        raise InputError(f"{file} exists. Remove it, or choose another name.")

    own_files = _plugin_files(store, run_list)
    runs = {run_id: dict(settings) for run_id, settings in run_list.runs.items()}
    for run_id, record in records.items():
        runs[run_id]["train.precision"] = record.settings["train.precision"]
    own_files |= _take_files_along(list(runs.values()), list(records.values()))
    contents = own_files | _results(store, run_list, records.values(), source)
    contents["sweep.yaml"] = _sweep_file(run_list, list(runs.values()), list(records.values()))
    contents["README.txt"] = _readme(run_list, list(records.values()))
    contents["packages.txt"] = "".join(sorted({f"{one.name}=={one.version}\n" for one in metadata.distributions()}))
    if run_list.file_text:
        contents["original.yaml"] = run_list.file_text
    with (
        atomic_write(file) as packed,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        for name, content in contents.items():
            if isinstance(content, Path):
                archive.write(content, f"{file.stem}/{name}")
            else:
                archive.writestr(f"{file.stem}/{name}", content)

    finished = sum(record.finished for record in records.values())
    yours = f" Of your own files, it has {first_few(list(own_files), 20)}." if own_files else ""
    packed_runs = f"{file} has {finished:,} of {counted(len(runs), 'run')} finished, and no data set."
    return f"{packed_runs}{yours} Its README.txt says what to do."


def _read(source: Path) -> tuple[Store, RunList]:
    if not (source / "run.json").exists():
        return Store(output_folder(source)), read_run_list(source)
    store, run_id = Store(source.resolve().parents[2]), source.resolve().name
    record, config = store.record(run_id), store.config_file(run_id)
    if record is None:
        raise InputError(f"{source} is not the folder of a run in its store.")
    plugins = json.loads(config.read_bytes())["plugins"] if config.exists() else []
    return store, RunList(
        name=run_id, runs={run_id: record.settings}, plugins=[one.removeprefix("../../") for one in plugins]
    )


def _plugin_files(store: Store, run_list: RunList) -> Contents:
    if not run_list.plugins:
        return {}
    copies = store.folder_of_plugin(run_list.plugins[0])
    files = [file for file in sorted(copies.rglob("*")) if file.is_file() and "__pycache__" not in file.parts]
    return {f"plugins/{file.relative_to(copies)}": file for file in files}


def _take_files_along(runs: list[dict[str, Any]], records: list[RunRecord]) -> Contents:
    """Return the files that plug-ins' `Path` settings name, and point the runs' settings to the archive's copies."""
    keys = {key for record in records for key in record.code if "." in key and record.code[key][:7] != "version"}
    places: dict[str, str] = {}
    contents: Contents = {}

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        if not isinstance(value, str) or not (path := Path(value)).exists():
            return value
        if value not in places:
            places[value] = f"files/{len(places) + 1}/{path.name}"
            inside = [
                file for file in sorted(path.rglob("*")) if file.is_file() and "/." not in f"/{file.relative_to(path)}"
            ]
            contents.update(
                {f"{places[value]}/{file.relative_to(path)}": file for file in inside}
                if path.is_dir()
                else {places[value]: path}
            )
        return places[value]

    for run in runs:
        run |= {key: moved(run[key]) for key in keys & run.keys()}
    return contents


def _results(store: Store, run_list: RunList, records: Iterable[RunRecord], source: Path) -> Contents:
    """Return the results, laid out as an output folder, without shared weights and embeddings."""
    files = [
        file for run_id in run_list.runs for file in store.run_folder(run_id).glob("[!.]*") if file.name not in LEFT_OUT
    ]
    for record in records:
        files += map(store.curve_file, (record.shared or {}).values())
    files += map(store.search_file, run_list.tuning.searches)
    files += [file for file in _plugin_files(store, run_list).values() if isinstance(file, Path)]
    contents: Contents = {f"runs/store/{file.relative_to(store.root)}": file for file in files if file.is_file()}
    plan = run_list.model_dump(mode="json") | {"format": FORMAT, "arguments": ["sweep.yaml"]}
    contents[f"runs/{run_list.name}/{FILE}"] = json.dumps(plan)
    if (source / "results.csv").exists():
        contents[f"runs/{run_list.name}/results.csv"] = source / "results.csv"
    return contents


def _sweep_file(run_list: RunList, runs: list[dict[str, Any]], records: list[RunRecord]) -> str:
    """Write a sweep file that spells out every setting, so that it depends on no other file, `--set` or default.

    The values are written as JSON, which is valid YAML.
    """
    base = {key: value for key, value in runs[0].items() if all(key in run and run[key] == value for run in runs)}
    base.pop("seed", None)
    seeds = defaultdict(list)
    for run in runs:
        seeds[
            json.dumps({key: value for key, value in run.items() if key not in (*base, "seed")}, ensure_ascii=False)
        ].append(run["seed"])
    top: dict[str, Any] = {"name": run_list.name, "resources": {"cpus": int(records[0].environment["threads"])}}
    top["plugins"] = [f"plugins/{'/'.join(Path(plugin).parts[2:])}" for plugin in run_list.plugins]
    top |= {"prices": run_list.prices.model_dump(), "labels": run_list.labels}

    def as_json(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = [f"{key}: {as_json(value)}" for key, value in top.items() if value]
    lines += ["base:", *(f"  {as_json(key)}: {as_json(value)}" for key, value in base.items()), "include:"]
    lines += [f"  - {as_json(json.loads(cell) | {'seed': of_cell})}" for cell, of_cell in seeds.items()]
    return "\n".join(lines) + "\n"


def _readme(run_list: RunList, records: list[RunRecord]) -> str:
    environments = [one for record in records for one in (record.environment, *record.other_environments)]
    versions = {key: sorted({one[key] for one in environments if key in one}) for one in environments for key in one}
    paths = {key: path for run in run_list.runs.values() for key, path in data_paths(run).items()}
    data = "".join(f" --set {key}=YOUR_COPY_OF_{shlex.quote(Path(value).name)}" for key, value in paths.items())
    name = shlex.quote(run_list.name)
    lines = [
        "With mers-ray installed, in this folder:",
        "",
        f"    mers-ray report runs/{name}    # the tables and figures, with no data and no training",
        f"    mers-ray sweep sweep.yaml --out again{data}    # compute it all again",
        "    mers-ray merge again runs    # name each run whose numbers then differ",
        "",
        "The second command runs the Python files in plugins/, if there are any. It gives the same numbers to the",
        "digit only on the same kind of CPU, or the same GPU with train.deterministic, and with these versions:",
        "",
        *(f"    {key}: {', '.join(values)}" for key, values in versions.items()),
        "",
        "packages.txt lists all that was installed when this was packed.",
    ]
    if run_list.file_text:
        lines.append(
            f"original.yaml is the sweep file as it was written. It was run as: {shlex.join(run_list.arguments)}"
        )
    if run_list.adopted or any(record.adopted for record in records):
        lines.append("Some results were adopted from earlier code, so the code here may give other numbers for them.")
    return "\n".join(lines) + "\n"
