"""The kernels' own tests again, on builds other than the installed one."""

import os
import subprocess
import sys

import pytest
from support import ROOT

from fadeline.training.engines.native.compiling import compile_kernels
from fadeline.training.engines.native.library import instruction_set

pytestmark = pytest.mark.system


def run_kernel_tests(library, **environment):
    files = [ROOT / "tests/training" / name for name in ("test_kernels.py", "test_native.py")]
    environment = os.environ | environment | {"FADELINE_TEST_KERNELS": str(library), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_under_address_sanitizer(tmp_path):
    library = compile_kernels(instruction_set(), tmp_path, ["cc", "-fsanitize=address", "-g", "-Wall", "-Werror"])
    runtimes = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    run_kernel_tests(library, LD_PRELOAD=" ".join(runtimes), ASAN_OPTIONS="detect_leaks=0")


@pytest.mark.parametrize("lanes", [4, 16], ids=["as NEON", "as AVX-512"])
def test_at_another_vector_width(tmp_path, lanes):
    run_kernel_tests(compile_kernels(instruction_set(), tmp_path, ["cc", f"-DLANES={lanes}", "-Wno-psabi"]))
