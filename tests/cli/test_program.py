import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unischema_io
from unischema_io import write_dataset
from unischema_io.cli import main

PROGRAM = [sys.executable, "-m", "unischema_io"]
ESCAPES = "\x1b]0;title\x07\x1b[31m\x9b2J\u202e\r[bold]"


def test_help_loads_no_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "convert", "--help"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and result.stdout.startswith("Usage: unischema-io convert")
    assert not any(name in result.stderr for name in ("numpy", "pyarrow", "jinja2", "PIL"))


def test_the_installed_command():
    command = Path(sys.executable).with_name("unischema-io")
    assert unischema_io.__version__ in subprocess.check_output([command, "--version"], text=True)


def test_every_public_name_loads():
    assert all(getattr(unischema_io, name) for name in unischema_io.__all__)
    assert set(unischema_io.__all__) <= set(dir(unischema_io)) and not hasattr(unischema_io, "make_raeder")


@pytest.mark.parametrize("name", main.commands)
def test_every_option_has_help_and_a_place_in_the_manual(run, name):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    assert "--json" in run(name, "--help")
    for option in (each for each in main.commands[name].params if each.param_type_name == "option"):
        assert option.help and max(option.opts, key=len) in manual


def test_errors_are_one_line(run):
    assert run("head", "absent", code=1).endswith("absent: No such file or directory\n")
    assert "See 'unischema-io head --help'" in run("head", "d", "-n", "x", code=2)
    assert "No such command" in run("tail", code=2)
    write_dataset({"a": [1]}, "a")
    write_dataset({"b": [1]}, "b")
    assert "Cannot append" in run("convert", "a", "b", "--mode", "append", code=1)


def test_errors_hold_no_secret(run, monkeypatch):
    def fail(url, **options):
        raise RuntimeError(f"{url} refused {options['storage_options']}")

    monkeypatch.setattr(unischema_io, "inspect_dataset", fail)
    options = "-s", "secret=123456", "-s", "client_kwargs.token=hunter2", "-s", "anon=false"
    error = run("inspect", "memory://user:hunter3@d", *options, code=1)
    assert "hunter" not in error and "123456" not in error and "False" in error
    assert "hunter" not in run("head", "d", "-s", "hunter2", code=2)


def test_data_cannot_act_on_a_terminal(run):
    write_dataset({"label": [ESCAPES, "two\nlines"], ESCAPES: [1, None]}, ESCAPES, partition_by="label")
    outputs = [run(command, ESCAPES) for command in ("head", "inspect", "verify")]
    outputs += [run("head", f"{ESCAPES}x", code=1), run("remove", ESCAPES)]
    for output in outputs:
        assert output.replace("\n", "").isprintable() and r"\x1b[31m" in output and "[bold]" in output
    assert len(outputs[0].splitlines()) == 3


def test_a_closed_pipe_is_quiet(numbers):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*PROGRAM, "head", numbers], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_an_interrupted_write_leaves_nothing(tmp_path, photos, number):
    write_dataset({"id": np.arange(3)}, tmp_path / "d")
    before = sorted(filter(Path.is_file, tmp_path.rglob("*")))
    ours, theirs = pty.openpty()
    command = [*PROGRAM, "convert", photos, tmp_path / "d", "--mode", "overwrite", "--resize", "4000"]
    with subprocess.Popen(
        command,
        stderr=theirs,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "20"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        os.close(theirs)
        shown = b""
        while b"Writing" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(number)
    shown += os.read(ours, 2**16) if number == signal.SIGINT else b""
    os.close(ours)
    assert process.returncode == 128 + number and b"Traceback" not in shown
    assert sorted(filter(Path.is_file, tmp_path.rglob("*"))) == before
