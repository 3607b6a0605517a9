"""A table hides no seed, credits no luck, and agrees with the other tables."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BLANK

from fadeline import FadelineWarning, InputError, load_results, run, write_report
from fadeline.report import fonts

RISING = np.linspace(0.1, 0.86, 20)


@pytest.fixture
def stored(monkeypatch):
    """Stores real radio runs of 5 s a round, with made-up accuracies for each method and seed."""
    monkeypatch.setattr("fadeline.report.style.Chart.render", lambda chart, *formats: [BLANK] * len(formats))  # slow
    monkeypatch.setattr("fadeline.store.results.check_runs", lambda folder: None)

    def store(**curves):
        options = {"overrides": {"rounds": 20}, "seeds": 2, "train": False, "out": "out", "report": False}
        results = run(methods=dict(zip(curves, ["icsi", "fedcs"], strict=False)), **options)
        for row in results.runs.itertuples():
            path = Path(row.folder, "rounds.csv")
            pd.read_csv(path).assign(accuracy=curves[row.method][row.seed]).to_csv(path, index=False)
        return results.runs

    return store


def table(name):
    return pd.read_csv(f"out/{name}.csv").set_index("method")


@pytest.mark.parametrize("smooth", [1, 5, 6, "40 s"])
def test_smoothing_does_not_delay_a_target_and_a_lucky_last_evaluation_does_not_reach_it(stored, smooth):
    stored(steady=[RISING] * 2, lucky=[[0.48] * 19 + [0.9]] * 2)
    write_report("out", target=0.49, smooth=smooth)
    assert table("targets")["reached"].tolist() == [2, 0] and table("targets")["target_s"]["steady"] == 5 * 11


def test_the_differences_are_those_of_the_tables_own_accuracies(stored):
    stored(a=[[0.7] * 19 + [0.6], [0.8] * 19 + [0.7]], b=[[0.6] * 19 + [0.7], [0.7] * 19 + [0.9]])
    write_report("out", smooth=10, interval="none")
    assert table("summary")["final_accuracy"].tolist() == pytest.approx([0.74, 0.665])
    (row,) = pd.read_csv("out/differences.csv").itertuples()
    assert row.final_accuracy == pytest.approx(0.075 if row.method == "a" else -0.075)
    assert r"a & \textbf{74.00}" in Path("out/summary.tex").read_text()


def test_a_seed_that_failed_is_counted_and_its_method_is_never_best(stored):
    runs = stored(sound=[RISING] * 2, frail=[RISING + 0.1] * 2)
    (folder,) = runs.query("method == 'frail' and seed == 1")["folder"]
    record = Path(folder, "run.json")
    record.write_text(record.read_text().replace('"error": null', '"error": "It diverged."'))
    write_report("out", target=0.5, interval="none")
    row, text = table("targets").loc["frail"], Path("out/summary.tex").read_text()
    assert (row["reached"], row["seeds"], row["failed"]) == (1, 2, 1) and np.isnan(row["target_s"])
    assert r"frail & 96.00$^\dagger$ & --$^\dagger$" in text and r"sound & \textbf{86.00}" in text
    assert "frail, 1 of 2" in text


def test_a_figure_saved_as_eps_has_truetype_fonts(stored):
    stored(a=[RISING] * 2)
    load_results("out").plot("accuracy").savefig(file := io.BytesIO(), format="eps")
    assert b"/FontType 42" in file.getvalue() and b"/FontType 3" not in file.getvalue()


def test_a_label_is_drawn_with_an_installed_font_or_gets_one_plain_warning():
    families, missing = fonts.families_for(fonts.beyond_bundled("方法 μ"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = run(methods={"方法 μ": "icsi"}, overrides={"rounds": 2}, train=False, report=False)
        results.plot("active").savefig(io.BytesIO(), format="png")
    assert [each.category for each in caught] == [FadelineWarning] * bool(missing)
    assert missing == {"方", "法"} or len(families) > len(fonts.BUNDLED)


@pytest.mark.slow
def test_a_metric_cannot_take_the_name_of_a_reports_column():
    Path("own.py").write_text(
        "class Task:\n"
        "    metric, higher_is_better = 'line', True\n"
        "    def loss(self, outputs, labels): return outputs.square().mean()\n"
        "    def metrics(self, outputs, labels): return {'line': outputs.mean()}"
    )
    with pytest.raises(InputError, match="metric line, but the results already have"):
        run(schemes="ideal", overrides={"rounds": 1, "learning.task": "own.py:Task", "learning.workers": 1})
