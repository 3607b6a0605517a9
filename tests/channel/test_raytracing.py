"""The tracer, through its command, in a process of its own."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import EXAMPLES

from fadeline import run

pytestmark = pytest.mark.raytracing


def trace(*arguments):
    subprocess.run([sys.executable, "-m", "fadeline", "trace", *arguments], check=True)
    return np.load(arguments[-1])


def test_an_empty_scene_gives_friis_gain_and_a_plane_wave():
    site = trace("empty", "--station", "3,-4,30", "--clients", "30", "--antennas", "4", "--out", "site.npz")
    offsets = site["positions"] - (3, -4, 30)
    distance_m, h = np.linalg.norm(offsets, axis=1), site["h"][:, 0, 0]
    np.testing.assert_allclose(20 * np.log10(np.abs(h[:, 0]) * distance_m / 100), -83.3291, atol=1e-3)
    np.testing.assert_allclose(h[:, 1] / h[:, 0], np.exp(1j * np.pi * offsets[:, 1] / distance_m), atol=1e-3)


def test_the_example_goes_from_munich_to_a_trained_model():
    gain = trace("munich", "--station", "8.5,21,27", "--out", "munich.npz")["gain"]
    results = run(shutil.copy(EXAMPLES / "munich.toml", "."), schemes="icsi-optimal", report=False)
    assert results.runs["final_accuracy"].item() > 0.6
    assert gain[results.clients.query("active == 1")["client"] - 1].all()
