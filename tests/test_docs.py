"""Every code block of the manual runs: a page's Python as one program, and its commands as one script."""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from clusters import QUICK_JVM, cluster_environment
from doc_blocks import PAGES, ROOT, blocks_of, code_of
from format_samples import png


def pages_with(language):
    pages = [page for page in PAGES if code_of(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(command, folder, **variables):
    """In a folder that looks like the root of a clone."""
    for name in ("conf", "examples", "spark_jobs"):
        (folder / name).symlink_to(ROOT / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | cluster_environment() | {"PATH": path, **variables}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pages_with("python")
def test_the_examples_run(page, tmp_path, request):
    python = request.getfixturevalue("mxnet_python") if page.name == "mxnet.md" else sys.executable
    (tmp_path / "example.py").write_text(code_of(page, "python"))
    run([python, "example.py"], tmp_path)


@pytest.fixture
def users_files(tmp_path):
    """What the commands expect to find."""
    files = {
        "photos/cat/1.png": png(1),
        "photos/dog/2.png": png(2),
        "train.lst": b"1\t0\tcat/1.png\n2\t1\tdog/2.png\n",
        "logs/1.csv.gz": gzip.compress(b"day,label,feature_a\n1,0,0.5\n2,,0.25\n"),
        "cleaning.py": b"def strip_tags(data):\n    return data\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pages_with("sh")
def test_the_commands_run(page, users_files, request):
    script = code_of(page, "sh")
    run(
        ["bash", "-euc", script],
        users_files,
        DATA=str(users_files),
        MASTER="local[2]",
        SCHEDULER=request.getfixturevalue("dask_address") if "$SCHEDULER" in script else "",
        SPARK_SUBMIT_OPTS=f"{QUICK_JVM} -Dspark.ui.enabled=false -Dspark.driver.host=127.0.0.1",
        UNISCHEMA_IO_DATA_DIR=str(users_files / "builds"),
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_block_is_python_or_commands_or_a_drawing(page):
    drawings = {"architecture.md": 1, "storage-format.md": 1}
    others = [block for block in blocks_of(page) if block.language not in ("python", "sh")]
    assert len(others) == drawings.get(page.name, 0)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)


def test_the_index_has_every_page():
    index = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"{page.name})" not in index] == ["README.md"]


def test_the_api_reference_is_current():
    current = subprocess.check_output([sys.executable, ROOT / "scripts" / "api_reference.py"], text=True)
    assert (ROOT / "docs" / "api.md").read_text() == current, "Run `make docs`."
