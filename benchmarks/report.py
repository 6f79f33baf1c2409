"""The time of a report on 10,080 runs. They are copies of one real run's rows in MLflow, with noise on its accuracy."""

import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks.support import finish, jobs_for, report, scratch, timed_command
from mers_ray.common.hardware import this_machine
from mers_ray.plan.planner import make_plan
from mers_ray.plan.sweep_file import read_sweep
from mers_ray.results.roster import Roster, write_roster
from mers_ray.tracking.mirror import Mirror

TINY = {
    "data": {"name": "noise", "per_class": 5, "classes": 20, "image_size": 8},
    "model": {"width": 4},
    "train": {"epochs": 1},
    "ssl": {"epochs": 1},
    "embeddings": ["model", "simclr"],
}
COPIED = {
    "runs": {},
    "params": {},
    "tags": {"value": "CASE key WHEN 'run_id' THEN id ELSE value END"},
    "latest_metrics": {"value": "value + (key IN ('faa', 'aaa')) * abs(random() % 1000) / 100.0"},
}


def copy_run(database: Path, run_ids: list[str]) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TEMPORARY TABLE ids (id)")
        connection.executemany("INSERT INTO ids VALUES (?)", [(run_id,) for run_id in run_ids])
        for table, changes in COPIED.items():
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            values = ", ".join((changes | {"run_uuid": "id"}).get(column, column) for column in columns)
            connection.execute(f"INSERT INTO {table} SELECT {values} FROM ids, {table}")


def main() -> None:
    plan = make_plan(read_sweep(Path("cifar100"), [f"seed={list(range(48))}"]), [this_machine()])
    runs = {f"{index:032}": run.config.settings for index, run in enumerate(plan.runs)}
    (job,) = jobs_for(TINY)
    with scratch() as out:
        finish(job, out)
        Mirror(out, Roster(name="large", runs={job.run_id: job.config.settings})).update(job.run_id)
        copy_run(out / "mlflow.db", list(runs))
        write_roster(out / "large", Roster(name="large", runs=runs))
        seconds = timed_command("mers_ray.report", out / "large")
        assert "10,080 of 10,080 runs" in (out / "large/report/index.html").read_text(encoding="utf-8")
    report(runs=len(runs), report_seconds=seconds)


if __name__ == "__main__":
    main()
