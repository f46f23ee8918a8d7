"""Each page's Python blocks run, in order, as one program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import cluster_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def program_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    python = request.getfixturevalue("mxnet_python") if page.name == "mxnet.md" else sys.executable
    (tmp_path / "example.py").write_text(program_of(page))
    done = subprocess.run(
        [python, "example.py"],
        cwd=tmp_path,
        env=os.environ | cluster_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
