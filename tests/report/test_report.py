"""The report and MLflow's UI, on a real sweep whose names need escaping."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from mers_ray.report import __main__ as report
from mers_ray.report import load
from mers_ray.report.formats import Entry, Sheet, markdown
from mers_ray.tracking.location import tracking_uri
from tests.commands.helpers import run_sweep, serving_ui, tracked
from tests.support import ROOT, TINY_SSL, read_rows, require, write_sweep

NAME = "Müller & Co_100% <b>=x"
LABEL = r"=é_1% & <b>$x^2$ #{\~}|"
PLUGIN = """
import mers_ray

@mers_ray.register("named")
class Named(mers_ray.Selector):
    uses_embeddings = False
    label: str

    def rank(self, candidates, budget):
        assert self.label != "fails", "<i>on purpose</i>"
        return range(budget)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, one_worker):
    home = tmp_path_factory.mktemp("report")
    (home / "named.py").write_text(PLUGIN)
    grid = {"selector": ["random", "maxherding", "named"], "embeddings": [["model"], ["model", "simclr"]]}
    grid |= {
        "selector.sigma": ["episode", 1],
        "selector.label": [LABEL, "fails"],
        "buffer_size": [0, 4, 8],
        "seed": [0, 1],
    }
    base = {**TINY_SSL, "train": {"epochs": 1}, "embeddings.simclr.hidden_size": 16}
    assert run_sweep(write_sweep(home, base, name=NAME, plugins=["named.py"], grid=grid), home / "runs") == 1
    assert report.main([str(home / "runs" / NAME)]) == 0
    return home / "runs" / NAME


@pytest.fixture(scope="module")
def browser():
    require(program := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so nothing but a loopback address can be reached.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_here])


def test_the_frames_hold_what_results_csv_holds(folder):
    runs = load(folder).runs.set_index("run_id")
    rows = read_rows(folder / "results.csv")
    assert runs.status.value_counts().to_dict() == {"finished": len(rows), "failed": 4}
    for row in rows:
        run = runs.loc[row["run_id"]]
        assert (run.faa, run.flops, run.seed) == (float(row["faa"]), float(row["flops"]), int(row["seed"]))
        assert run.curve[-1] == pytest.approx(run.faa, abs=0.01) == sum(run.matrix[-1]) / 3


def test_each_table_and_figure_is_a_file(folder):
    drawn = "buffer_size episodes matrix compute ablation_sigma ablation_sigma_heat_map"
    drawn += " exemplars places_model places_simclr"
    expected = {f"{name}_er_ace.{ending}" for name in drawn.split() for ending in ("png", "pdf")}
    assert {path.name for path in (folder / "report/figures").iterdir()} == expected
    for stem in "faa_er_ace", "faa_comparison_er_ace", "faa_gain_er_ace", "faa_bounds", "unfinished":
        assert {path.suffix for path in (folder / "report/tables").glob(f"{stem}.*")} == {".md", ".csv", ".tex"}


def test_names_stay_text_in_the_page(folder, browser, tmp_path):
    page = browser.new_page()
    page.goto(f"file://{shutil.copy(folder / 'report/index.html', tmp_path)}")
    assert page.title() == page.inner_text("h1") == NAME
    assert f"named label={LABEL}" in page.locator("th").all_inner_texts()
    assert "AssertionError: <i>on purpose</i>" in page.locator("td").all_inner_texts()
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 9


def test_names_stay_text_in_csv_and_markdown(folder):
    assert f"named label={LABEL}" in {row["arm"] for row in read_rows(folder / "report/tables/faa_er_ace.csv")}
    assert f"'{LABEL}" in {row["selector.label"] for row in read_rows(folder / "results.csv")}
    text = markdown(Sheet("", "t", ["a|b_"], [[Entry("<b>*", bold=True)]], [], None))
    assert text == "### t\n\n| a\\|b\\_ |\n| --- |\n| **\\<b\\>\\*** |\n"


def test_the_latex_compiles_and_names_stay_text(folder, tmp_path):
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "pdflatex and pdftotext")
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        shutil.copy(folder / "report/tables.tex", tmp_path),
    ]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    assert LABEL in subprocess.check_output(["pdftotext", "-layout", tmp_path / "tables.pdf", "-"], text=True)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("main_tables", "second embedding"),
        ("embeddings", "FAA points against maxherding(model) sigma=1"),
        ("ablations", "FAA points against maxherding(model+simclr) sigma=episode"),
    ],
)
def test_the_analysis_scripts_read_a_folder_or_mlflow(script, expected, folder, capsys, monkeypatch):
    printed = []
    for arguments in [str(folder)], [NAME, "--tracking-uri", tracking_uri(folder.parent)]:
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(ROOT / "analysis" / f"{script}.py"))
        printed.append(capsys.readouterr().out)
    assert expected in printed[0] and printed[0] == printed[1]


def test_the_notebook_example(folder, tmp_path, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/report.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example.replace('"runs/quickstart"', repr(str(folder))), names := {})
    assert "maxherding(model+simclr) sigma=1" in capsys.readouterr().out and len(names["gains"]) == 2 * 2 * 3


def test_a_run_has_its_artifacts_and_its_provenance(folder, tmp_path):
    client, runs = tracked(folder.parent, NAME)
    row = read_rows(folder / "results.csv")[-1]
    run = runs[row["run_id"]]
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == [
        "config.json",
        "exemplars.png",
        "matrix.csv",
    ]
    last = read_rows(client.download_artifacts(run.info.run_id, "matrix.csv", str(tmp_path)))[-1]
    assert sum(float(last[f"episode_{j}"]) for j in (1, 2, 3)) / 3 == pytest.approx(float(row["faa"]))
    assert {"code.learner", "environment.torch", "environment.mers_ray"} <= run.data.tags.keys()


def test_the_link_that_the_ui_prints_shows_the_runs_and_compares_two(folder, browser, tmp_path):
    rows = read_rows(folder / "results.csv")
    rows = [row for row in rows if (row["selector"], row["buffer_size"]) == ("random", "8")]
    with serving_ui(folder.parent) as (link, _):
        page = browser.new_page(viewport={"width": 1600, "height": 1800})
        page.set_default_timeout(45_000)
        page.goto(link)
        for seed in 0, 1:
            row = page.get_by_role("row").filter(has_text=f"er_ace random buffer=8 seed={seed}")
            row.get_by_role("checkbox", name="row selection").check()
        expect(page.get_by_role("columnheader").filter(has_text="faa").first).to_be_visible()
        page.screenshot(path=tmp_path / "runs.png")
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text(re.compile("Comparing 2 Runs"))).not_to_have_count(0, timeout=45_000)
        for row in rows:
            expect(page.get_by_text(f"{float(row['aaa']):.4g}", exact=True).first).to_be_attached(timeout=45_000)
        page.screenshot(path=tmp_path / "compare.png")


def test_a_folder_that_is_no_sweep(folder, capsys):
    assert report.main([str(folder.parent)]) == 2
    assert f"Did you mean '{folder}'?" in capsys.readouterr().err
