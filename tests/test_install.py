"""The package as others get it, run away from the checkout. Its dependencies are those already installed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(source, **options):
    site = Path("site").absolute()
    python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source, **options
    )
    return site


def engines():
    return json.loads(next(Path("runs/demo").glob("*/run.json")).read_text())["engines"]


def wheel():
    python("-m", "build", "--no-isolation", "--outdir", "dist", ROOT)  # by way of the source archive
    return next(Path("dist").glob("*.whl"))


@pytest.mark.system
@pytest.mark.parametrize("source", [wheel, lambda: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_with_its_presets_and_templates(source):
    site = install(source())
    env = os.environ | {"PYTHONPATH": str(site)}
    assert python("-c", "import fadeline; print(fadeline.__file__)", env=env).startswith(str(site))
    assert (site / "fadeline/py.typed").exists()
    presets = "fadeline/scenario/presets"
    assert {path.name for path in (site / presets).iterdir()} == {p.name for p in (ROOT / "src" / presets).iterdir()}
    assert python(site / "bin/fadeline", "--version", env=env).startswith("fadeline 0.")
    assert "icsi" in python(site / "bin/fadeline", "run", "--scheme", "icsi", "--set", "rounds=2", env=env)
    assert "data:image/png" in Path("runs/demo/report.html").read_text("utf-8")
    assert engines()[0].startswith("native")


@pytest.mark.system
def test_without_a_compiler_it_installs_and_runs_and_says_once_that_it_is_slower():
    site = install(ROOT, env=os.environ | {"CC": "no-such-compiler"})
    assert not list(site.rglob("*.so"))
    command = [sys.executable, site / "bin/fadeline", "run", "--scheme", "icsi", "--seeds", "2", "--set", "rounds=2"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("kernels are not compiled") == 1
    assert engines() == ["torch"]
