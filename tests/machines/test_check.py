import re

import pytest

from mers_ray import check
from mers_ray.jobs import forecast
from mers_ray.selftest import comparisons, timing
from mers_ray.training.state import TrainingState
from tests.support import CPU, METHODS


def named(part):
    return [one for one in comparisons.comparisons(CPU) if part in one.name]


def test_it_passes_here_and_says_what_it_has_skipped(capsys):
    assert check.main(["--no-timing"]) == 0
    printed = capsys.readouterr().out
    assert all(f"ok      {method}: resumed against whole" in printed for method in METHODS)
    assert "were skipped, because torch finds no GPU" in printed


def test_it_finds_a_resume_that_loses_the_momentum(monkeypatch, capsys):
    restore = TrainingState.restore
    monkeypatch.setattr(TrainingState, "restore", lambda self, snapshot: restore(self, snapshot | {"optimizer": {}}))
    monkeypatch.setattr("mers_ray.selftest.command.comparisons", lambda _: named("er_ace: resumed"))
    assert check.main([]) == 1
    assert "FAILED  er_ace: resumed against whole: episode 1 differs" in capsys.readouterr().out


def test_it_finds_a_step_that_got_no_graph(traces, monkeypatch):
    traced = traces()
    (sound,) = named("er_ace: graph")
    assert sound.is_possible and sound.differences() is None and len(traced) == 2
    monkeypatch.setattr(comparisons.graph, "capture_for", lambda device: lambda step: lambda: None)
    assert "without a CUDA graph" in named("er_ace: graph")[0].differences()


def test_the_comparisons_with_the_cpu_run():
    found = named("the CPU's")
    assert len(found) > 6 and [one.differences() for one in found] == [None] * len(found)


@pytest.mark.slow
def test_the_cost_follows_from_the_timed_steps(monkeypatch):
    monkeypatch.setattr(forecast, "seconds_per_step", lambda *_: 0.01)
    base = {"model": {"width": 2, "stem_stride": 4}}
    grid = {"method": ["er_ace"], "selector": ["random"], "buffer_size": [100], "seed": [0, 1]}
    lines = list(timing.timing_lines({"extends": "cifar100", "base": base, "grid": grid}))
    alone, beside = (float(ms) for ms in re.findall(r"([\d.]+) ms", " ".join(lines))[:2])
    minutes, unit = re.search(r"about ([\d.]+) (min|h)", lines[-1]).groups()
    # Two runs at once, each of 10 episodes × 100 epochs × 500 steps.
    assert float(minutes) * {"min": 60, "h": 3600}[unit] == pytest.approx(5000 * beside / alone, rel=0.05)
