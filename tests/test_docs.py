"""Runs the code in the manual.

A page's Python blocks run in order, as one script in an empty folder. A C++ or CUDA block whose first line is a file
name in a comment is written there first. A block after <!-- sketch --> is a fragment, and is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- sketch -->\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SLOW = {"migrating.md"}  # includes torch/extension.h


def blocks(page, *languages):
    return [code for sketch, language, code in BLOCK.findall(page.read_text()) if not sketch and language in languages]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_samples_run(page, tmp_path):
    for code in blocks(page, "cpp", "cuda"):
        name = re.match(r"// ([\w.]+\.(?:cpp|cu|h))\n", code)
        assert name, f"name this block's file, or mark it as a sketch:\n{code}"
        (tmp_path / name[1]).write_text(code)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    environment = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
