import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BLANK, FLEET, ROOT

from fadeline import load_results, run, write_report
from fadeline.report.fairness import fairness_of, fairness_table

GROUPS = ["ever_active", "always_late", "never_selected"]


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("fadeline.report.style.Chart.render", lambda chart, *formats: [BLANK] * len(formats))  # slow


def test_ten_clients_of_forty_that_take_every_turn_score_a_quarter():
    Path("choose.py").write_text("def best(pool):\n    return (-pool.mean_snr).argsort()[: pool.count]\n")
    settings = {"rounds": 5, "network.selection": "choose.py:best"}
    run("demo", schemes="ideal", overrides=settings, train=False, out="out")
    assert pd.read_csv("out/fairness.csv")[["jain_index", *GROUPS]].to_numpy().tolist() == [[0.25, 10, 0, 30]]
    assert pd.read_csv("out/figures/participation.csv")["never_selected"].item() == 30
    assert "<td>0.250</td><td>40</td><td>10.0</td><td>0.0</td><td>30.0</td>" in Path("out/report.html").read_text(
        "utf-8"
    )


def test_a_rare_turn_counts_for_little_and_a_scheme_with_nobody_in_time_keeps_its_row():
    rows = [("a", 0, "often", 1)] * 3 + [("a", 0, "once", 1), ("a", 0, "late", 0), ("b", 0, "late", 0)]
    clients = pd.DataFrame(rows, columns=["scheme", "seed", "client", "active"])
    names = ["a", "b", "selects nobody"]
    runs = pd.DataFrame([{"line": name} | fairness_of(clients[clients["scheme"] == name], 5) for name in names])
    table = fairness_table(runs, ["line"], "95%")
    np.testing.assert_allclose(table["jain_index"], [4**2 / (5 * (3**2 + 1)), np.nan, np.nan])
    assert table[GROUPS].to_numpy().tolist() == [[2, 1, 2], [0, 1, 4], [0, 0, 5]]
    assert list(table)[:4] == ["line", "jain_index", "half_width", "seeds"]  # as the first release wrote them


def test_the_fleet_is_that_of_each_swept_value():
    Path("few.csv").write_text("".join(FLEET.read_text().splitlines(keepends=True)[:4]))
    settings = {"rounds": 1, "network.per_round": 2, "network.fleet": str(FLEET)}
    run(schemes="ideal", overrides=settings, vary={"network.fleet": [str(FLEET), "few.csv"]}, train=False, out="out")
    assert pd.read_csv("out/fairness.csv")["jain_index"].tolist() == pytest.approx([2 / 8, 2 / 3])
    write_report("out", at={"network.fleet": "few.csv"})
    assert pd.read_csv("out/figures/participation.csv")["fleet_size"].item() == 3


@pytest.mark.parametrize(
    ("stored", "at", "fleet"), [("format-1", {"network.deadline": 3.0}, 40), ("format-1-trained/study", {}, 8)]
)
@pytest.mark.slow
def test_a_folder_of_the_first_release_gets_the_whole_fleets_index(stored, at, fleet):
    shutil.copytree(ROOT / "tests/store" / stored, "out")
    write_report("out", at=at)
    table = pd.read_csv("out/fairness.csv").set_index("scheme")
    table = table[(table[list(at)] == pd.Series(at)).all(axis=1)]
    clients = load_results("out").at(at).clients
    assert set(table.index) == set(clients["scheme"]) != set()
    for scheme, rows in clients.groupby("scheme"):
        counts = list(Counter(rows["client"][rows["active"] == 1]).values())
        everyone = np.pad(counts, (0, fleet - len(counts)))
        assert table["jain_index"][scheme] == pytest.approx(1 / (1 + everyone.var() / everyone.mean() ** 2))
        assert table["never_selected"][scheme] == fleet - rows["client"].nunique()
