"""Settings shared by the unit tests and by nbval's run of the notebooks."""

import os
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import torch

from tutorlib.measure import journal

JOURNAL = pytest.StashKey[tempfile.TemporaryDirectory]()
SECONDS = Counter()


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where there is no GPU")


def pytest_configure(config):
    if config.getoption("--require-gpu"):
        if not torch.cuda.is_available():
            raise pytest.UsageError("No GPU is in use. `tutorlib doctor` says why.")
        if os.environ.get(journal.RECORDING):
            raise pytest.UsageError(f"Unset {journal.RECORDING}, or the lessons will not run live.")
    torch.set_num_threads(1)
    if hasattr(config, "workerinput"):
        return  # a parallel worker inherits the rest, and so writes to the same journal
    config.stash[JOURNAL] = tempfile.TemporaryDirectory()
    config.add_cleanup(config.stash[JOURNAL].cleanup)
    os.environ[journal.MODE] = "test"
    os.environ[journal.JOURNAL] = f"{config.stash[JOURNAL].name}/journal"
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # each core already has a worker


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """On a GPU, lessons run one at a time: they would disturb each other's timings."""
    timed = torch.cuda.is_available() and not os.environ.get(journal.IMITATED)
    return 0 if timed and config.getoption("nbval_lax", False) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("browser") and not os.environ.get("CI"):
        from jupyter_driver import find_chromium  # which needs Playwright

        if not find_chromium():
            pytest.skip("needs Chromium")


def pytest_runtest_logreport(report):
    if (path := Path(report.fspath)).suffix == ".ipynb":
        SECONDS[path.stem] += report.duration


def pytest_terminal_summary(terminalreporter, config):
    """nbval hides what cells display, so say here which claims were checked and which were not."""
    if not SECONDS or JOURNAL not in config.stash:
        return
    claims = journal.read(Path(config.stash[JOURNAL].name) / "journal", "claim")
    terminalreporter.section("lessons")
    for lesson, seconds in sorted(SECONDS.items()):
        own = [claim for claim in claims if claim["lesson"] == lesson]
        held = sum(claim["status"] == "holds" for claim in own)
        terminalreporter.line(f"{lesson}: {seconds:.0f} s, {held} of {len(own)} claims hold")
        for claim in (claim for claim in own if claim["status"] != "holds"):
            terminalreporter.line(f"  {claim['status'].upper()}: {claim['sentence']}", yellow=True)
