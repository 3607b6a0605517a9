"""Compiles the training kernels into the wheel. Run as a script, it builds a wheel for each system into dist/.

A build for this machine uses $CC, or else `cc`. Where there is neither, and for any other system, it uses Zig's C
compiler, which pip fetches. If compiling for this machine fails, the wheel is built without the kernels.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

PACKAGE = "fadeline/training/engines/native"
TARGETS = {
    "manylinux_2_17_x86_64": ("linux", "x86_64-linux-gnu.2.17"),
    "manylinux_2_17_aarch64": ("linux", "aarch64-linux-gnu.2.17"),
    "win_amd64": ("win32", "x86_64-windows-gnu"),
    "macosx_11_0_arm64": ("darwin", "aarch64-macos.11.0"),
}
"""For each wheel's tag, Python's name for its system, and Zig's."""
ZIG = [sys.executable, "-m", "ziglang", "cc", "-s", "-mcpu=baseline"]


class KernelBuild(BuildHookInterface):
    tag = os.environ.get("FADELINE_WHEEL")

    def dependencies(self):
        return ["ziglang>=0.15"] if "ziglang" in self._compiler() else []

    def initialize(self, version, build_data):
        sources, self._scratch = Path(self.root, "src", PACKAGE), Path(tempfile.mkdtemp())
        compiling, compiler = runpy.run_path(str(sources / "compiling.py")), self._compiler()
        system, target = TARGETS[self.tag] if self.tag else (sys.platform, "")
        sets = compiling["instruction_sets"](target.partition("-")[0])
        try:
            with ThreadPoolExecutor() as threads:
                libraries = list(
                    threads.map(lambda each: compiling["compile_kernels"](each, self._scratch, compiler, system), sets)
                )
        except (OSError, subprocess.CalledProcessError) as error:
            if self.tag:
                raise
            self.app.display_warning(f"The training kernels were not compiled, so training will be slower: {error}")
            return
        if version == "editable":
            for stale in sources.glob("kernels-*.so"):
                stale.unlink()
            for library in libraries:
                shutil.move(library, sources)
        elif libraries:
            build_data["force_include"] |= {str(library): f"{PACKAGE}/{library.name}" for library in libraries}
            build_data["pure_python"] = False
            # The kernels use nothing of Python's, so one wheel serves all its versions.
            build_data["tag"] = f"py3-none-{self.tag or next(platform_tags())}"

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self._scratch)

    def _compiler(self):
        if self.tag:
            return [*ZIG, "-target", TARGETS[self.tag][1]]
        return shlex.split(os.environ.get("CC", "")) or (["cc"] if shutil.which("cc") else ZIG)


if __name__ == "__main__":
    for tag in sys.argv[1:] or TARGETS:
        command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", Path(__file__).parent]
        subprocess.run(command, env=os.environ | {"FADELINE_WHEEL": tag}, check=True)
