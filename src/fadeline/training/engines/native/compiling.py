"""Compiling the kernels, once for each instruction set. The build runs this file, so it imports nothing of Fadeline."""

import hashlib
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).with_name("kernels")
FLAGS = {"avx512": ["-mavx512f", "-mavx512dq", "-mfma"], "avx2": ["-mavx2", "-mfma"], "neon": []}
"""NEON is part of every 64-bit Arm processor. On others the same code compiles to whatever vectors they all have."""
_COMMON = ["-std=gnu11", "-O2", "-ffp-contract=fast", "-fPIC", "-shared", "-fvisibility=hidden"]
_BY_MACHINE = {"x86_64": ["avx512", "avx2"], "amd64": ["avx512", "avx2"], "aarch64": ["neon"], "arm64": ["neon"]}


def instruction_sets(machine: str | None = None) -> list[str]:
    """Those that a build for a kind of machine is for, by default this one's, whichever of them its processor has."""
    return _BY_MACHINE.get(machine or platform.machine().lower(), [])


def library_name(instruction_set: str, system: str = sys.platform) -> str:
    """It holds a digest of the sources, so that a library built from older ones is never loaded."""
    texts = (path.read_text(encoding="utf-8") for path in sorted(SOURCES.glob("*.[ch]"), key=str))
    return f"kernels-{system}-{instruction_set}-{hashlib.sha256(''.join(texts).encode()).hexdigest()[:12]}.so"


def compile_kernels(instruction_set: str, folder: Path, compiler: Sequence[str], system: str = sys.platform) -> Path:
    """`compiler` is a command, with any more flags. Raises OSError if it is missing, CalledProcessError if it fails."""
    library, flags = folder / library_name(instruction_set, system), [*_COMMON, *FLAGS[instruction_set]]
    subprocess.run([*compiler, *flags, *sorted(SOURCES.glob("*.c")), "-lm", "-o", library], check=True)
    return library
