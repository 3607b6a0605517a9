"""Why each client missed."""

from pathlib import Path

import numpy as np
import pytest
from support import play

from fadeline import Allocation, InstantaneousView, run

pytestmark = pytest.mark.filterwarnings("ignore::fadeline.FadelineWarning")
ROWS = {"fine": "20,1", "left out": "20,1", "slow": "20,9", "weak": "-20,4.5", "spent": "-20,1"}
TABLE = {
    "network.fleet": "fleet.csv",
    "network.per_round": 5,
    "network.payload": 1e6,
    "energy.per_round": 1,
    "rounds": 1,
}


def all_but_the_second(view: InstantaneousView):
    return Allocation((view.clients != 1) * view.bandwidth_hz / 5)


@pytest.mark.parametrize("protocol", ["synchronous", "buffered"])
def test_each_client_has_the_reason_that_it_was_built_to_have(protocol):
    Path("fleet.csv").write_text("client,snr_db,compute_s\n" + "".join(f"{name},{row}\n" for name, row in ROWS.items()))
    settings = TABLE | {"network.protocol": protocol, "network.barrier": True, "network.buffer": 5}
    clients = run("demo", schemes=all_but_the_second, overrides=settings, train=False, report=False).clients
    reasons = clients.set_index("client")["reason"].fillna("")[list(ROWS)]
    assert reasons.tolist() == ["", "not admitted", "computing", "uploading", "energy"]


def test_lost_packets_and_clients_that_leave():
    for played in play("chen-2021", "matching", 4):
        assert ((played.explain()["reason"] == "packet lost") == (played.columns["lost"] == 1)).all()
    rounds = play("highway", "uniform", 3, **{"mobility.speed": 40, "network.payload": 1e12})
    reasons = np.concatenate([each.explain()["reason"] for each in rounds])
    leaves = np.concatenate([each.columns["in_range_s"] < each.deadline_s for each in rounds])
    assert leaves.any() and (reasons == np.where(leaves, "out of coverage", "uploading")).all()
