"""Studies on a real Dask scheduler and workers, all on loopback."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import EXAMPLES, SMALL, fadeline, is_gone, process, run_files, wait_until

from fadeline import FadelineWarning, InputError, load_scenario, run, tune
from fadeline.study import checkout, cluster
from fadeline.study import cluster_worker as stretches

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
RADIO = {"overrides": {"rounds": 40}, "train": False, "report": False}
SCHEMES = """
import glob, os, time, warnings
import numpy as np
from fadeline import Allocation, InstantaneousView
from fadeline.errors import warn

def even(view: InstantaneousView):
    return Allocation(np.full(len(view), view.bandwidth_hz / len(view)))

def is_in_trouble():
    if not os.path.exists("trouble"):  # only the workers' folder has that file
        return False
    time.sleep(0.2)  # so that the first stretch does not reach the last round
    return glob.glob("../remote/*/checkpoint*")

def fatal(view: InstantaneousView):
    if is_in_trouble():
        os._exit(1)
    return even(view)

def stuck(view: InstantaneousView):
    if is_in_trouble():
        open("stuck", "w").close()
        time.sleep(600)
    return even(view)

class Mine(UserWarning):
    pass

def noisy(view: InstantaneousView):
    if os.path.exists("trouble"):
        warn("Ours.")
        warnings.warn("Theirs.", Mine)
    return even(view)
"""


def dask_process(role, folder, *words, **env):
    options = {"stderr": subprocess.DEVNULL, "cwd": folder, "env": os.environ | env}
    return process("-m", f"distributed.cli.dask_{role}", *words, *LOOPBACK, **options)


@contextlib.contextmanager
def scheduler_in(folder):
    """It gives a task up when a second worker has died of it."""
    options = "--port", 0, "--scheduler-file", "scheduler.json"
    with dask_process("scheduler", folder, *options, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1") as started:
        found = folder / "scheduler.json"
        yield started, json.loads(wait_until(lambda: found.exists() and found.read_text()))["address"]


class Dask(contextlib.ExitStack):
    """Workers for a scheduler, in a folder that has none of the user's files."""

    def __init__(self, address):
        super().__init__()
        self.address = address
        Path("mine.py").write_text(SCHEMES)
        Path("elsewhere").mkdir()
        Path("elsewhere/trouble").touch()

    def start_worker(self, **env):
        words = self.address, "--nthreads", 1, "--no-nanny"
        return self.enter_context(dask_process("worker", "elsewhere", *words, **env))

    def await_workers(self, count):
        with distributed.Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == count)

    def add_workers(self, count):
        workers = [self.start_worker() for _ in range(count)]
        self.await_workers(count)
        return workers


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with scheduler_in(tmp_path_factory.mktemp("scheduler")) as (_, address):
        yield address


@pytest.fixture
def dask(address):
    with Dask(address) as dask:
        dask.await_workers(0)
        yield dask


def copy_of_the_package():
    return Path(shutil.copytree(checkout.PACKAGE, "other/fadeline", ignore=shutil.ignore_patterns("__pycache__")))


def test_two_workers_with_no_shared_disk_one_killed_mid_run_give_the_local_results(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    Path("mine.py").write_text((EXAMPLES / "my_schemes.py").read_text())
    study = {"schemes": ["icsi", "mine.py:best_few"], "overrides": SMALL | {"rounds": 16}, "seeds": 2, "report": False}
    study["overrides"] |= {"learning.model": "model.py:build"}
    Path("model.py").write_text("from torch import nn\nbuild = lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10))")
    run(out="local", **study)
    victim = psutil.Process(dask.add_workers(2)[0].pid)
    with ThreadPoolExecutor(1) as thread:
        studying = thread.submit(run, out="remote", cluster=dask.address, **study)
        wait_until(lambda: studying.done() or (victim.children() and list(Path("remote").glob("*/checkpoint*"))))
        assert not studying.done(), studying.result()
        orphans = victim.children()
        victim.kill()
        assert studying.result().runs["error"].isna().all()
    wait_until(lambda: all(map(is_gone, orphans)))
    assert len(run_files("local")) == 16 and run_files("remote") == run_files("local")


def test_a_schemes_state_options_and_log_travel_between_workers(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    Path("mine.py").write_text((checkout.PACKAGE / "schemes/ocean.py").read_text())
    settings = {"rounds": 12, "energy.total": 1, "options.V": 0.01}
    study, heard = RADIO | {"schemes": ["mine.py:Ocean", "ocean"], "overrides": settings}, []
    dask.add_workers(2)
    queues_j = run(out="remote", cluster=dask.address, callback=heard.append, **study).rounds["longest_queue_j"]
    run(out="local", **study)
    assert run_files("remote") == run_files("local") and len(heard) == 24
    assert queues_j[:12].tolist() == queues_j[12:].tolist() and queues_j.min() > 0


def test_blocks_sums_and_work_in_flight_give_the_local_results(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    dask.add_workers(1)
    uplinks = {"matching": {"radio.access": "ofdma"}, "aircomp-optimal": {"radio.access": "aircomp"}}
    for scheme, settings in (uplinks | {"icsi": {"network.protocol": "buffered", "network.buffer": 2}}).items():
        study = {"schemes": scheme, "overrides": SMALL | settings | {"rounds": 6}, "report": False}
        for out, address in (("local", None), ("remote", dask.address)):
            assert run(out=f"{scheme}-{out}", cluster=address, **study).runs["mean_active"][0] > 0
        assert run_files(f"{scheme}-remote") == run_files(f"{scheme}-local")


def test_cells_edges_and_gossip_give_the_local_results(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    Path("sites.csv").write_text("x_m,y_m\n0,0\n300,0\n0,400\n")
    tiers = {"cell.sites": "sites.csv", "cell.path_loss": "macro", "radio.noise_density": 4e-21}
    tiers |= {"topology.kind": "tiers", "topology.edge_rounds": 3}
    methods = {"Tiers": {"scheme": "least-power"} | tiers, "Gossip": {"scheme": "uniform", "topology.kind": "gossip"}}
    study = {"methods": methods, "overrides": SMALL | {"network.per_round": 10}, "report": False}
    dask.add_workers(1)
    run(out="remote", scenario="demo", cluster=dask.address, **study), run("demo", out="local", **study)
    assert len(run_files("local")) == 10 and run_files("remote") == run_files("local")


def test_a_tuning_gives_the_local_trials(dask):
    settings = SMALL | {"rounds": 2, "schemes": ["icsi"], "search": {"server.momentum": [0, 0.5]}}
    dask.add_workers(1)
    with warnings.catch_warnings(action="ignore", category=FadelineWarning):
        remote, local = (tune("demo", out=str(at), overrides=settings, cluster=at and dask.address) for at in (1, 0))
    assert remote.trials.equals(local.trials) and run_files("1/runs") == run_files("0/runs") != {}


def test_a_channel_an_access_mode_a_stage_and_settings_for_each_client_travel(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    dask.add_workers(1)
    own = {"radio.channel": "two_antennas.py:channel", "radio.access": "noma.py:Noma"}
    own |= {"upload.stages": "clip_and_noise.py:noise", "learning.model": "adapter.py:Adapted"}
    settings = SMALL | {key: f"{EXAMPLES}/{name}" for key, name in own.items()} | {"options.rank": 2}
    settings |= {"upload.encoding": "quantized", "network.feedback": "last-norm"}
    study = {"schemes": f"{EXAMPLES}/norms_bits_epochs.py:by_norm", "overrides": settings, "report": False}
    for out, address in (("local", None), ("remote", dask.address)):
        assert run(out=out, cluster=address, **study).runs["mean_active"][0] > 0
    assert run_files("remote") == run_files("local")


def test_python_objects_and_each_clients_state_travel_to_the_cluster(dask, monkeypatch):
    def forgetful(update, rng, state):
        state["mean"] = 0.5 * (state.get("mean", 0) + update)
        return state["mean"], 32 * update.size

    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    dask.add_workers(1)
    settings = SMALL | {"learning.algorithm": "scaffold", "upload.encoding": forgetful, "network.bandwidth": 1e8}
    for out, address in (("local", None), ("remote", dask.address)):
        results = run(schemes="icsi", overrides=settings, out=out, cluster=address, report=False)
    assert run_files("remote") == run_files("local") and Path(results.runs["folder"][0], "clients.safetensors").exists()


def test_a_run_that_kills_its_workers_keeps_its_checkpoint_and_resumes(dask, monkeypatch):
    monkeypatch.setattr(cluster, "STRETCH_S", 0.0)
    monkeypatch.setattr(cluster, "RECOUNT_S", 0.05)
    study = {"schemes": "mine.py:fatal", **RADIO}
    dask.add_workers(1)
    with warnings.catch_warnings(record=True) as heard, ThreadPoolExecutor(1) as thread:
        warnings.simplefilter("always")
        studying = thread.submit(run, out="remote", cluster=dask.address, **study)
        try:
            wait_until(lambda: studying.done() or any("no worker left" in str(each.message) for each in heard))
        finally:
            dask.start_worker()
        studying.result()
    assert "no worker left" in str(heard[-2].message)
    assert re.search("Each worker that took this run died.*The same command resumes", str(heard[-1].message))
    assert list(Path("remote").glob("*/checkpoint*"))
    run(out="remote", **study)
    run(out="local", **study)
    assert run_files("remote") == run_files("local") != {}


def test_a_lost_scheduler_gives_one_message_and_the_same_command_resumes(tmp_path_factory):
    command = "run", "demo", "--scheme", "mine.py:stuck", "--no-train", "--set", "rounds=40", "--out"
    quick = "from fadeline import cli; from fadeline.study import cluster; cluster.STRETCH_S = 0; cli.main()"
    with scheduler_in(tmp_path_factory.mktemp("scheduler")) as (scheduler, address), Dask(address) as dask:
        dask.add_workers(1)
        with process("-c", quick, *command, "remote", "--cluster", dask.address, stderr=subprocess.PIPE) as studying:
            wait_until(lambda: Path("elsewhere/stuck").exists() or studying.poll() is not None)
            scheduler.kill()
            said = studying.communicate()[1]
    assert "Error: The connection to the Dask scheduler was lost" in said and "Traceback" not in said
    assert studying.returncode == 1 and list(Path("remote").glob("*/checkpoint*"))
    assert fadeline(*command, "remote").exit_code == fadeline(*command, "local").exit_code == 0
    assert run_files("remote") == run_files("local") != {}


def test_a_workers_warnings_reach_the_user_once_in_every_study(dask):
    dask.add_workers(1)
    for out in ("first", "second"):
        with pytest.warns(UserWarning) as heard:
            run(schemes="mine.py:noisy", seeds=2, cluster=dask.address, out=out, **RADIO)
        told = [(str(each.message), each.category) for each in heard if issubclass(each.category, UserWarning)]
        assert told == [("Ours.", FadelineWarning), ("Theirs.", UserWarning)]


@pytest.mark.filterwarnings("always")
def test_a_stretch_hears_of_its_hardware_and_from_its_engine_but_not_from_other_threads(monkeypatch):
    monkeypatch.setattr("fadeline.training.backends.has_native_bfloat16", lambda device: False)
    monkeypatch.setattr(stretches, "_resident", SimpleNamespace())
    scenario = load_scenario("demo", {"learning.precision": "bfloat16", "learning.device": "cpu"})
    with warnings.catch_warnings(record=True), stretches._listening() as heard:
        stretches._backend(SimpleNamespace(trained=True, scenario=scenario)).close()
        for name in ("fadeline-device", "Dask"):
            with ThreadPoolExecutor(1, thread_name_prefix=name) as thread:
                thread.submit(warnings.warn, name, FadelineWarning).result()
    hardware, engine = (text for text, _ in heard)
    assert "no bfloat16 instructions" in hardware and engine == "fadeline-device"


def test_a_worker_on_another_checkout_of_the_same_version_is_refused(dask):
    changed = copy_of_the_package() / "radio" / "link.py"
    changed.write_text(changed.read_text() + "\n")
    study = {"schemes": "icsi", "cluster": dask.address, **RADIO}
    with ThreadPoolExecutor(1) as thread, pytest.warns(FadelineWarning, match="no worker yet") as heard:
        studying = thread.submit(run, out="joined", **study)
        wait_until(lambda: studying.done() or any("no worker" in str(each.message) for each in heard))
        dask.start_worker(PYTHONPATH=str(Path("other").absolute()))
        with pytest.raises(InputError, match="A worker cannot play this study: its Fadeline has the source digest"):
            studying.result()
    assert not list(Path("joined").glob("*/rounds.csv"))
    with pytest.raises(InputError, match=r"The worker at tcp://127.0.0.1:\d+ cannot play .* source digest"):
        run(out="out", **study)
    assert not Path("out").exists()


def test_a_worker_whose_files_change_under_it_is_refused(monkeypatch):
    monkeypatch.setattr(checkout, "PACKAGE", copy_of_the_package())
    call = checkout.on_same_checkout("builtins:abs")
    assert call(-2) == 2
    Path("other/fadeline/errors.py").write_text("")
    with pytest.raises(ImportError, match="has changed since the worker loaded it"):
        call(-2)


def test_the_digest_reads_python_and_c_sources_whatever_their_line_endings():
    def digest_with(name, text):
        Path("package", name).write_bytes(text)
        return checkout.digest(Path("package"))

    Path("package/inner").mkdir(parents=True)
    digests = [digest_with(name, text) for name in ("a.py", "inner/b.c", "inner/b.h") for text in (b"1\n", b"2\n")]
    assert len(set(digests)) == 6
    assert digest_with("a.py", b"2\r\n") == digest_with("a.pyc", b"3") == digests[-1]


def test_a_function_from_a_module_that_the_cluster_lacks_is_named(dask, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("only_here.py").write_text(SCHEMES)
    from only_here import even

    dask.add_workers(1)
    with pytest.warns(FadelineWarning, match=r"lacks the module only_here.*file.py:function"):
        run(schemes=even, cluster=dask.address, out="out", **RADIO)


@pytest.mark.parametrize(
    ("protocol", "said"), [("nonsense", "No Dask scheduler answers"), ("tls", "distributed.comm.tls.ca-file")]
)
def test_a_wrong_address_is_bad_input_and_nothing_is_written(protocol, said):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"{protocol}://127.0.0.1:{unheard.getsockname()[1]}"
        threads = set(threading.enumerate())
        result = fadeline("run", "demo", "--no-train", "--cluster", address, "--out", "out")
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - threads]
    assert result.exit_code == 2 and said in result.stderr
    assert not Path("out").exists()
