"""Prints the lowest version that pyproject.toml allows of each dependency, for `make test-lowest`.

PyTorch stays at the version of constraints.txt.
"""

import tomllib
from pathlib import Path

needs = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["dependencies"]
print(*(each.replace(">=", "==") for each in needs if not each.startswith("torch")), sep="\n")
