"""The first half of a sweep with a `search:` section: search, and write the winners to `best.yaml`."""

from collections.abc import Sequence

from rich.console import Console

from mers_ray.cli.execution import Executor
from mers_ray.cli.outputs import Outputs
from mers_ray.cli.terminal import counted
from mers_ray.plan.jobs import make_jobs, prepare
from mers_ray.plan.planner import Plan
from mers_ray.results.names import described
from mers_ray.results.rows import varying_keys
from mers_ray.search.cells import Cell
from mers_ray.search.state import Search
from mers_ray.store.folder import Store


def open_searches(plan: Plan, cells: Sequence[Cell], store: Store) -> dict[Cell, Search]:
    """For the cells that have something to search."""
    examples = {cell: cell.example() for cell in cells if cell.space}
    jobs = {id(run): job for job, run in make_jobs(plan, list(examples.values())).items()}
    varying = grid_keys(cells)
    return {cell: Search(cell, jobs[id(run)], store, varying) for cell, run in examples.items() if id(run) in jobs}


def grid_keys(cells: Sequence[Cell]) -> list[str]:
    """The settings that tell cells apart, which the searched ones do not: all examples have the same values."""
    return varying_keys([cell.example().config.settings for cell in cells])


def prepare_searches(plan: Plan, searches: Sequence[Search]) -> None:
    prepare(plan, {search.example: search.cell.example() for search in searches if search.trials_left})


def describe_searches(plan: Plan, cells: Sequence[Cell]) -> str:
    searched, example = [cell for cell in cells if cell.space], cells[0].example().config
    settings, finals = cells[0].settings, sum(len(cell.seeds) for cell in cells)
    return (
        f"{plan.sweep.name}: for {counted(len(searched), 'cell')}, a search of {counted(settings.samples, 'trial')} "
        f"on {example.data.validation:.0%} of the training images, at seed {example.seed}. "
        f"Then {counted(finals, 'run')} of the winners, on the test set."
    )


def search(console: Console, executor: Executor, plan: Plan, outputs: Outputs, searches: Sequence[Search]) -> None:
    for one in searches:
        one.save()
    if unfinished := [one for one in searches if one.trials_left]:
        cells = [one.cell for one in searches]
        shown = grid_keys(cells) + sorted({key for cell in cells for key in cell.space})
        executor.run_searches(plan, outputs, unfinished, shown)
    for record in (one.record for one in searches):
        spent, whole = record.episodes_spent, len(record.counted) * record.episodes
        summary = f"{counted(len(record.counted), 'trial')}, {spent} of {whole} episodes"
        if winner := record.winner:
            values = " ".join(described(winner.values, winner.values))
            summary = f"{values}, validation {record.metric.upper()} {winner.scores[-1]:.2f} ({summary})"
        console.print(f"{record.name}: {summary if winner else f'no trial finished ({summary})'}")
        for trial in record.counted:
            if trial.state == "failed" or (not winner and trial.state == "diverged"):
                values = " ".join(described(trial.values, trial.values))
                console.print(f"  Failed: {values} [{trial.run_id}]: {outputs.store.failure(trial.run_id)}")
    console.print()
