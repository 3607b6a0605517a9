import contextlib
import dataclasses
import os
from pathlib import Path

import pytest
from hypothesis import settings

from fadeline.data import datasets

if "FADELINE_TEST_DEVICE" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # "auto" would pick a GPU, which rounds otherwise and draws other masks
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the tests already run side by side
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
if "FADELINE_TEST_CORE" in os.environ:  # the files that need an extra other than gym
    collect_ignore = [
        "flower",
        "aggregation/test_server.py",
        "aggregation/test_privacy.py",
        "data/test_meaning.py",
        "study/test_cluster.py",
        "study/test_tuning.py",
    ]
    collect_ignore += [
        "study/test_watching.py",
        *(f"training/test_{each}.py" for each in ("algorithms", "feeding", "notebook")),
    ]
if "FADELINE_DATA" in os.environ:
    os.environ["FADELINE_DATA"] = str(Path(os.environ["FADELINE_DATA"]).absolute())


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Each test works in a folder of its own, and knows no mirror to download from."""
    monkeypatch.chdir(tmp_path)
    for name, source in datasets.SOURCES.items():
        monkeypatch.setitem(datasets.SOURCES, name, dataclasses.replace(source, mirrors=()))


@pytest.fixture(scope="session")
def pool():
    """One training worker for all the tests that play runs of their own."""
    from fadeline.training.pool import WorkerPool

    with contextlib.closing(WorkerPool(1)) as workers:
        yield workers
