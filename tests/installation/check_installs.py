"""Follows docs/installation.md in a clone of the last commit. It compiles, so `make test-install` runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from doc_blocks import ROOT, blocks_of

BLOCKS = [block.code for block in blocks_of(ROOT / "docs" / "installation.md")]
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
    (clone / ".venv").symlink_to(ROOT / ".venv")  # It has the same tools, from the same rule.
    (clone / ".git" / "info" / "exclude").write_text(".venv")
    succeeds(shell(block_with("make dist"), clone))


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


def test_every_block_of_the_page_is_followed():
    assert sorted(map(block_with, [*WAYS.values(), "system-packages", "make dist"])) == sorted(BLOCKS)
