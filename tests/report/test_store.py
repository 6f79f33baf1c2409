"""The report reads the store, and nothing else."""

import shutil
import subprocess
import sys

from mers_ray.report import __main__ as report
from mers_ray.report import load
from tests.report.made_up import find, run_list_of, save_run, save_runs


def test_the_report_needs_no_mlflow_and_writes_only_its_own_folder(tmp_path):
    out = tmp_path / "runs"
    save_runs(out, run_list_of(out, grid={"seed": [0, 1]}), {"maxherding": [20, 22]})
    before = set(out.rglob("*"))
    script = "import runpy, sys; sys.modules.update(mlflow=None); runpy.run_module('mers_ray.report', {}, '__main__')"
    child = subprocess.run([sys.executable, "-c", script, out / "sweep"], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    page = (out / "sweep/report/index.html").read_text(encoding="utf-8")
    assert "21.00 ± 1.00" in page and "Seeds: 2." in page
    assert all(path.is_relative_to(out / "sweep/report") for path in set(out.rglob("*")) - before)


def test_a_run_that_was_computed_again_shows_its_new_number(tmp_path):
    out = tmp_path / "runs"
    run = find(run_list_of(out))
    save_run(out, *run, 89.5)
    assert load(out / "sweep").runs.faa.tolist() == [89.5]
    shutil.rmtree(out / "store")
    save_run(out, *run, 76.75)
    assert load(out / "sweep").runs.faa.tolist() == [76.75]


def test_earlier_forms_are_named_and_have_their_own_report(tmp_path, capsys):
    out = tmp_path / "my runs"
    earlier = out / "sweep/earlier/1"
    save_runs(out, run_list_of(out, grid={"seed": [0, 1, 2]}), {"maxherding": [60, 62, None]})
    earlier.mkdir(parents=True)
    (out / "sweep/plan.json").rename(earlier / "plan.json")
    run_list_of(out, {"train": {"epochs": 1}})  # a smoke test that has not begun
    assert load(earlier).finished.faa.tolist() == [60, 62]

    assert report.main([str(out / "sweep")]) == 0
    for text in capsys.readouterr().out, (out / "sweep/report/index.html").read_text(encoding="utf-8"):
        assert "Earlier form 1 of this sweep has 2 of 3 runs finished." in text
        assert f"-m mers_ray.report '{earlier}'" in text.replace("&#39;", "'")
    assert report.main([str(earlier)]) == 0
    page = (earlier / "report/index.html").read_text(encoding="utf-8")
    assert "61.00 ± 1.00 (2 of 3)" in page and "This is an earlier form" in page
