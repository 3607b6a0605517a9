"""Fadeline's Windows wheel in Windows's own Python, under Wine. `make test-windows` runs this on Linux.

It needs Debian's `wine64`, `micromamba` and 3 GB. Wine shows missing calls, paths and encodings, but not Windows's
speed, and perhaps not all its rules about open files. Arguments go to pytest in place of the usual ones.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import platformdirs

ROOT = Path(__file__).parents[2]
HOME = Path(os.environ.get("FADELINE_WINE") or platformdirs.user_cache_path("fadeline-wine"))
PYTHON, SITE = HOME / "python", HOME / "python/Lib/site-packages"
WINE = shutil.which("wine64", path=f"{os.environ['PATH']}:/usr/lib/wine") or "wine"
ENVIRONMENT = os.environ | {
    "WINEPREFIX": str(HOME / "prefix"),
    "WINEPATH": f"Z:{PYTHON};Z:{PYTHON}/Library/bin",
    "FADELINE_TEST_CORE": "1",
    "WINEDEBUG": "-all",
    # Microsoft's runtimes replace Wine's, with which an error inside PyTorch corrupts the heap.
    "WINEDLLOVERRIDES": "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_atomic_wait=n,b;"
    "mscoree=;mshtml=;winedbg.exe=",
    "KMP_AFFINITY": "disabled",  # PyTorch's OpenMP would call a function that Wine does not have
}
# pip judges a requirement's markers by the system that it runs on, so what only Windows or only torch needs is named.
MORE = "colorama tzdata sympy networkx fsspec setuptools pytest pytest-xdist pytest-timeout"
MORE += " hypothesis cvxpy py3gpp openpyxl gymnasium"
RANDOM_BYTES = """
char SystemFunction036(void *buffer, unsigned long length);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long length) {
    return SystemFunction036(buffer, length) != 0;
}
"""
MODEL = """
from torch import nn


class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(shape[0], 8, 3, padding=1), nn.GroupNorm(2, 8)
        self.body, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, classes)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((x + self.norm(self.body(x))).relu().mean((2, 3)))
"""
SCRIPT = """
import fadeline

fadeline.run("demo", schemes="icsi", overrides={"rounds": 3, "learning.model": "net.py:Net"}, out="own")
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def in_wine(*arguments, cwd=None):
    """Python under Wine cannot start unless its three streams are pipes."""
    command, pipe = [WINE, str(PYTHON / "python.exe"), *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=cwd, env=ENVIRONMENT, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
    ) as child:
        child.stdin.close()
        while text := child.stdout.read1():
            os.write(1, text)
    if child.returncode:
        sys.exit(f"Under Wine, python {' '.join(command[2:])} failed.")


def on_linux(*arguments, cwd):
    run(sys.executable, *arguments, cwd=cwd, capture_output=True)


def set_up():
    """Three things that Wine 8 lacks are worked around: WMI, CopyFile2, and the random bytes of Rust's library."""
    if not (HOME / "prefix").exists():
        packages = "python=3.12", "ucrt", "vc14_runtime"
        run("micromamba", "create", "-qy", "-p", PYTHON, "--platform", "win-64", "-c", "conda-forge", *packages)
        (PYTHON / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        run(WINE, "winecfg", "-v", "win10", env=ENVIRONMENT, stdin=subprocess.DEVNULL)
        (HOME / "random_bytes.c").write_text(RANDOM_BYTES)
        library = HOME / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
        compiler = sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu", "-shared"
        run(*compiler, HOME / "random_bytes.c", "-ladvapi32", "-o", library)
    SITE.mkdir(exist_ok=True)
    (SITE / "sitecustomize.py").write_text("import _winapi\n\ndel _winapi.CopyFile2\n")
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted, installed = (
        [*(each for each in needs if not each.startswith("torch")), *MORE.split()],
        HOME / "installed.txt",
    )
    if not installed.exists() or installed.read_text().split() != wanted:
        pip = sys.executable, "-m", "pip", "--quiet"
        run(*pip, "wheel", "--no-deps", "--wheel-dir", HOME, "pylatexenc")  # it is published only as source
        platform = "--platform=win_amd64", "--python-version=3.12", "--only-binary=:all:", "--find-links", HOME
        install = (
            *pip,
            "install",
            "--upgrade",
            "--no-compile",
            "--target",
            SITE,
            *platform,
            "-c",
            ROOT / "constraints.txt",
        )
        run(*install, *wanted)
        run(*install, "--no-deps", "torch")
        installed.write_text("\n".join(wanted))


def install_the_wheel():
    run(sys.executable, ROOT / "hatch_build.py", "win_amd64", capture_output=True)
    shutil.rmtree(SITE / "fadeline", ignore_errors=True)
    zipfile.ZipFile(max((ROOT / "dist").glob("*win_amd64.whl"), key=os.path.getmtime)).extractall(SITE)


def use_it(python, folder):
    """The demo, extended by a resume, its report, and a user's model from a script without a `__main__` guard."""
    (folder / "net.py").write_text(MODEL)
    (folder / "script.py").write_text(SCRIPT)
    for rounds in (2, 4):
        python("-m", "fadeline", "run", "demo", "--set", f"rounds={rounds}", "--out", "demo", cwd=folder)
    (folder / "demo/report.html").unlink()
    python("-m", "fadeline", "report", "demo", cwd=folder)
    python("script.py", cwd=folder)


def compare(windows, linux):
    assert "data:image/png" in (windows / "demo/report.html").read_text(encoding="utf-8")
    runs, largest = [path.parent.relative_to(linux) for path in linux.glob("*/*/run.json")], 0.0
    assert len(runs) == 5
    for name in runs:
        assert json.loads((windows / name / "run.json").read_text())["engines"][0].startswith("native"), name
        for table, tolerance in (("rounds.csv", 1e-4), ("clients.csv", 1e-4)):
            theirs, ours = (pd.read_csv(folder / name / table) for folder in (windows, linux))
            pd.testing.assert_frame_equal(theirs, ours, rtol=tolerance, obj=f"{name}/{table}")
            largest = max(largest, (theirs["train_loss"] / ours["train_loss"] - 1).abs().max())
    print(f"All {len(runs)} runs trained on native, and their losses are within {largest:.1g} of Linux's.")


if __name__ == "__main__":
    set_up()
    install_the_wheel()
    if not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as windows, tempfile.TemporaryDirectory() as linux:
            use_it(in_wine, Path(windows))
            use_it(on_linux, Path(linux))
            compare(Path(windows), Path(linux))
    in_wine(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", *(sys.argv[1:] or ["-n", "2", "--timeout", "300"]), cwd=ROOT
    )
