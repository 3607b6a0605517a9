"""Build the manual as a site in site/, together with the README and the files outside docs/ that its pages link to."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent
SOURCE = ROOT / "build" / "docs"

shutil.rmtree(SOURCE, ignore_errors=True)
shutil.copytree(ROOT / "docs", SOURCE)
shutil.copy(ROOT / "README.md", SOURCE / "index.md")
for name in ("CONTRIBUTING.md", "CHANGELOG.md", "LICENSE"):
    shutil.copy(ROOT / name, SOURCE)
for page in list(SOURCE.glob("*.md")):
    # In the site, everything stands beside the manual's own pages.
    text = page.read_text(encoding="utf-8").replace("(../README.md", "(index.md")
    text = re.sub(r'(\]\(|src=")(docs/|\.\./)', r"\1", text)
    page.write_text(text, encoding="utf-8")
    for name in re.findall(r"\]\(((?:examples|src)/[^)#]+)", text):
        (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, SOURCE / name)
sys.exit(subprocess.run([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT).returncode)
