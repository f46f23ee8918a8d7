"""Fixtures for every test, and the rule that CI skips nothing that it could run."""

import os
from pathlib import Path

import pytest

pytest_plugins = ["clusters", "oldest", "s3_server"]

NO_CORPUS = "UNISCHEMA_IO_CORPUS does not name a folder of other tools' files"


@pytest.fixture(scope="session")
def corpus():
    """The folder of files that other tools wrote, which are not part of this repository."""
    folder = os.environ.get("UNISCHEMA_IO_CORPUS")
    if not folder:
        pytest.skip(NO_CORPUS)
    return Path(folder).resolve(strict=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and may skip without one, in CI too")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else fail_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NO_CORPUS not in reason:
            report.outcome = "failed"
            report.longrepr = f"CI runs every test, but this one did not run. {reason}"
    return report
