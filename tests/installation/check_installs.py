"""Follows the blocks of the docs that install or call `make`, most in a fresh clone of the last commit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from doc_blocks import PAGES, ROOT, blocks_of, code_of

BLOCKS = [block.code for page in PAGES for block in blocks_of(page) if block.installs]
WAYS = {"git": "git+file", "wheel": "dist/*.whl", "sdist": "dist/*.tar.gz"}


def block_with(text):
    (found,) = [block for block in BLOCKS if text in block]
    return found


def shell(code, folder, environment=None, **variables):
    path = f"{environment or sys.prefix}/bin{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "PIP_COMPILE": "0", "MAKEFLAGS": "", **variables}
    return subprocess.run(
        ["bash", "-ec", code],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def succeeds(done):
    assert done.returncode == 0, done.stdout[-5000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    succeeds(shell(block_with("system-packages"), folder))
    return folder


@pytest.fixture(scope="module")
def packaged(clone):
    succeeds(shell(block_with("make dist"), clone))


def test_a_new_user_can_follow_the_readme(clone):
    demo, tests = (line.partition("#")[0].strip() for line in block_with("make demo").splitlines())
    assert tests in (ROOT / ".ci" / "run").read_text().splitlines(), "CI must run the README's test command."

    assert "\naccuracy 0.9" in succeeds(shell(demo, clone, sys.base_prefix))
    printed = succeeds(
        shell('.venv/bin/python -c "$CODE"', clone, CODE=code_of(clone / "README.md", "python"))
    )
    assert "torch.Size([64, 768])" in printed
    assert succeeds(shell("git status --porcelain", clone)) == ""


def test_a_small_benchmark_runs_and_publishes_nothing():
    """In this checkout, which has the tests' packages already."""
    published = [ROOT / "docs" / "benchmarks.md", *(ROOT / "build" / "bench" / "results").glob("*.json")]
    before = list(map(Path.read_bytes, published))
    small = "--only ours-same-files,pyarrow --scale 0.01 --passes 1"

    printed = succeeds(shell(block_with("make bench"), ROOT, ARGS=small))

    assert printed.count("| Table: on the peers' own files ") == 2
    assert list(map(Path.read_bytes, published)) == before


@pytest.mark.parametrize("way", WAYS)
def test_the_main_job_and_the_command_run(way, clone, tmp_path, request):
    if way != "git":
        request.getfixturevalue("packaged")
    environment = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    succeeds(shell(block_with(WAYS[way]), clone, environment))
    job = f'python "$JOB" {"--bundled" if way == "wheel" else ""}'
    succeeds(shell(job, tmp_path, environment, JOB=Path(__file__).with_name("main_job.py")))


def test_a_missing_library_is_named_with_its_package(clone, tmp_path):
    hidden = f"-DCMAKE_FIND_ROOT_PATH={tmp_path} -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"
    done = shell(f"pip wheel --no-deps -C build-dir={tmp_path} .", clone, CMAKE_ARGS=hidden)
    said = " ".join(done.stdout.split())
    assert done.returncode and "Not found: libjpeg-turbo 2.1 or later, libpng, libdeflate." in said, said
    assert "apt-get install libjpeg-dev libpng-dev libdeflate-dev" in said


@pytest.mark.parametrize(("platform", "tag"), [("linux", "manylinux"), ("macos", "macosx")])
def test_cibuildwheel_accepts_its_settings(platform, tag, clone):
    pytest.importorskip("cibuildwheel", reason="It needs Python 3.11")
    listed = succeeds(shell(f"cibuildwheel --platform {platform} --print-build-identifiers", clone))
    assert [line.split("_")[0] for line in listed.split()] == [f"cp3{minor}-{tag}" for minor in range(10, 15)]


def test_every_such_block_is_followed():
    followed = [*WAYS.values(), "system-packages", "make dist", "make demo", "make bench"]
    assert sorted(map(block_with, followed)) == sorted(BLOCKS)
