import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats
from support import SMALL, fadeline

from fadeline import Allocation, View, run, write_report
from fadeline.report.labels import for_latex
from fadeline.report.statistics import jain_index

NAME = r"=<script>$x^{$_&%\input"


def named(view: View):
    return Allocation(view.weights * view.bandwidth_hz / len(view))


named.__name__ = NAME


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    arguments = {"schemes": ["ideal", "icsi", named], "vary": {"network.deadline": [4, 8]}, "seeds": 3}
    results = run(overrides=SMALL | {"rounds": 6}, out=tmp_path_factory.mktemp("study"), report=False, **arguments)
    write_report(results.folder, target=0.2)
    return results


def at_8(table, scheme):
    return table[(table["scheme"] == scheme) & (table["network.deadline"] == 8)]


def test_intervals_and_paired_differences_are_scipys(study):
    ideal, icsi = (at_8(study.runs, scheme)["final_loss"].to_numpy() for scheme in ("ideal", "icsi"))
    for file, test in (("summary.csv", stats.ttest_1samp(icsi, 0)), ("differences.csv", stats.ttest_rel(icsi, ideal))):
        (row,) = at_8(pd.read_csv(study.folder / file), "icsi").itertuples()
        ends = row.final_loss - row.final_loss_half_width, row.final_loss + row.final_loss_half_width
        assert ends == pytest.approx(tuple(test.confidence_interval()))


def test_every_figure_comes_at_column_width_with_truetype_fonts_and_its_numbers(study):
    names = {path.stem for path in (study.folder / "figures").iterdir()}
    curves = {f"{y}_vs_{x}" for y in ("accuracy", "loss") for x in ("rounds", "time")} | {
        "active_vs_rounds",
        "accuracy_vs_energy",
    }
    sweeps = {f"{y}_vs_network_deadline" for y in ("final_accuracy", "mean_active", "energy_j", "jain_index")}
    assert names == curves | sweeps | {"time_to_target", "left_out", "participation", "timeline_1", "timeline_2"}
    for stem in (study.folder / "figures" / name for name in names):
        pdf = stem.with_suffix(".pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/MediaBox [ 0 0 252 " in pdf
        assert imread(stem.with_suffix(".png")).shape[1] == 1050 and len(pd.read_csv(stem.with_suffix(".csv")))


def test_a_figures_numbers_are_the_stored_ones(study):
    rounds = at_8(study.rounds, "icsi")
    drawn = pd.read_csv(study.folder / "figures/accuracy_vs_time.csv").query("scheme == 'icsi'")
    np.testing.assert_allclose(drawn["accuracy"], rounds.groupby("round")["accuracy"].mean())
    assert drawn["elapsed_s"].tolist() == [8, 16, 24, 32, 40, 48]
    last_below = rounds[rounds["accuracy"] < 0.2].groupby("seed")["elapsed_s"].max().reindex(range(3), fill_value=0)
    times = (last_below + 8)[last_below < 48]
    row = pd.read_csv(study.folder / "figures/time_to_target.csv").set_index("scheme").loc["icsi"]
    assert row["reached"] == len(times)
    assert row["target_s"] == pytest.approx(times.mean() if len(times) == 3 else np.nan, nan_ok=True)


def test_accuracy_is_drawn_against_the_energy_that_was_spent_by_then(study):
    clients, rounds = at_8(study.clients, "icsi"), at_8(study.rounds, "icsi").set_index(["seed", "round"])
    spent_j = clients.eval("compute_j + upload_j").groupby([clients["seed"], clients["round"]]).sum()
    so_far_j, drawn = spent_j.groupby("seed").cumsum(), pd.read_csv(study.folder / "figures/accuracy_vs_energy.csv")
    assert drawn["scheme"].value_counts().to_dict() == {"icsi": 6, f"'{NAME}": 6}
    for row in drawn.query("scheme == 'icsi'").itertuples():
        reached = rounds["accuracy"][so_far_j <= row.energy_j * (1 + 1e-12)].groupby("seed").last()
        assert len(reached) == 3 and row.accuracy == pytest.approx(reached.mean())
    (swept,) = at_8(pd.read_csv(study.folder / "figures/energy_j_vs_network_deadline.csv"), "icsi")["energy_j"]
    assert swept == pytest.approx(spent_j.sum() / 3)


def test_the_page_stands_alone_and_a_users_name_stays_text(study):
    page = (study.folder / "report.html").read_text("utf-8")
    assert "=<script" not in page and "=&lt;script&gt;$x^{$_&amp;%" in page
    markup = re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", page)
    for link in re.findall(r'(?:src|href)="([^"]*)', markup):
        assert link.startswith(("data:", "#")) or (study.folder / link).is_file(), link
    assert "fadeline run scenario.toml" in page
    latex = r"=\textless{}script\textgreater{}\$x\textasciicircum{}\{\$\_\&\%\textbackslash{}input"
    assert latex in (study.folder / "summary.tex").read_text().replace(r"\allowbreak{}", "")
    assert for_latex("[a]") == "{[}a]"
    for path in study.folder.rglob("*.csv"):
        assert not re.search(r"(^|,)=", path.read_text(), re.MULTILINE)


def test_one_seed_shows_no_interval_and_lengths_are_never_averaged_together():
    arguments = {"schemes": "icsi", "train": False, "out": "out", "report": False}
    run(overrides=SMALL, seeds=2, **arguments)
    run(overrides=SMALL | {"rounds": 9}, **arguments)
    page = write_report("out").read_text("utf-8")
    assert pd.read_csv("out/summary.csv")[["rounds", "seeds"]].to_numpy().tolist() == [[9, 1], [4, 1]]
    assert not re.search(r"\d ± \d", page) and "icsi (9 rounds)" in page


def test_jains_index_runs_from_one_over_n_to_one():
    assert [jain_index(shares) for shares in ([2, 2, 2], [0, 0, 5, 0], [1, 3])] == [1, 0.25, 0.8]


def test_a_wrong_request_is_bad_input(study):
    Path("empty").mkdir()
    assert "holds no study" in fadeline("report", "empty").stderr
    assert "Choose from: 4 s, 8 s" in fadeline("report", study.folder, "--at", "network.deadline=5s").stderr
    assert "fraction" in fadeline("report", study.folder, "--target", "80").stderr
