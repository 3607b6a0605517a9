import re
from pathlib import Path

import pandas as pd
import pytest
from support import fadeline, flags

from fadeline import load_results

TINY = {
    "learning.dataset": "digits",
    "rounds": 2,
    "learning.evaluate_every": 1,
    "learning.workers": 1,
    "network.per_round": 2,
}


def printed_verdicts(stdout):
    """For each claim, its verdict and how many of its differences hold, fail and are undecided."""
    rows = re.findall(r"^ *\d\. .* (holds|fails|undecided) .* (\d+) +(\d+) +(\d+) *$", stdout, re.M)
    return [[verdict, *map(int, counts)] for verdict, *counts in rows]


@pytest.mark.slow
def test_a_reproduction_says_what_was_cut_shares_its_runs_and_resumes():
    words = "reproduce", "--figure", 2, "--figure", 5, "--seeds", 1, "--out", "out", *flags(TINY)
    first = fadeline(*words)
    assert first.exit_code == 0
    counts = pd.read_csv("out/quick/verdicts.csv").groupby("claim")["verdict"].value_counts().unstack(fill_value=0)
    counts = counts.reindex(columns=["holds", "fails", "undecided"], fill_value=0)
    printed = printed_verdicts(first.stdout)
    assert [row[1:] for row in printed] == counts.to_numpy().tolist()
    assert printed[0] == ["undecided", 0, 0, 4]  # two evaluations cannot show that four schemes converge
    assert counts.sum(axis=1).tolist() == [4, 2 + 8, 1 + 4, 3 * 4, 3, 3]  # Fig. 2 has one bandwidth, and Fig. 5 four
    assert "13 runs of 2 rounds in out/quick/fig5, for 16 results" in first.stderr and "4 already done" in first.stderr
    page = Path("out/quick/report.html").read_text("utf-8")
    assert "rounds 2 (paper: 500)" in page and "model mlp (paper: fashion-cnn), payload 47.21 Mbit" in page
    assert set(pd.read_csv("out/quick/verdicts.csv")["claim"]) == {1, 2, 3, 4, 5, 6}
    point = ["scheme", "network.bandwidth"]
    accuracy = load_results("out/quick/fig5").rounds.groupby(point)["accuracy"]
    assert len(accuracy) == 16 and (accuracy.last() != accuracy.mean()).any()
    for name, expected in (("final_accuracy", accuracy.last()), ("last_fifth_accuracy", accuracy.last())):
        drawn = pd.read_csv(f"out/quick/figures/fig5_{name}.csv").set_index(point)[name]
        assert drawn.to_dict() == pytest.approx(expected.to_dict())
    assert "accuracy over the last fifth (%)" in page and "last fifth of its rounds" in first.stdout
    again = fadeline(*words).stderr
    assert "13 already done" in again and "should take" not in again and first.stderr.startswith("This should take")


@pytest.mark.parametrize(("words", "message"), [(["--figure", 7], "2 to 6"), (["--scale", "ful"], "Did you mean full")])
def test_a_wrong_figure_or_scale_is_bad_input(words, message):
    result = fadeline("reproduce", *words)
    assert result.exit_code == 2 and message in result.stderr and not Path("runs").exists()
