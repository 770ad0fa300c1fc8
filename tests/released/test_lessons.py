"""A learner's copy of a released lesson still runs, and still finds its timings."""

from pathlib import Path

import pytest
from support.lessons import LESSONS, text_of
from support.repeats import with_repeats

from tutorlib.course import released, runner

pytestmark = pytest.mark.slow

HELD = Path(__file__).parent
ALWAYS = ("00", "03", "05")  # `make release-check` and `make test-all` run the others


def replayed(path, recording="H100"):
    run = runner.run(path, mode="test", recording=str(recording))
    assert run.staleness is None and "not recorded" not in text_of(run.notebook).lower()
    assert {claim["status"] for claim in run.events["claim"]} == {"holds"}


def named(path):
    return f"{released.name_of(path)} {path.stem}"


def test_no_lesson_has_lost_its_name():
    assert {path.name for path in HELD.glob("*/notebooks/*")} <= {path.name for path in LESSONS}


def held(pattern, always):
    paths = sorted(HELD.glob(pattern))
    return with_repeats(paths, always=[path for path in paths if path.stem.startswith(always)])


@pytest.mark.parametrize("path", held("*/notebooks/*.ipynb", ALWAYS), ids=named)
def test_it_replays_todays_recording(path):
    replayed(path)


@pytest.mark.parametrize("recording", held("*/recordings/*.json", "05"), ids=named)
def test_it_replays_a_recording_of_its_own_day(recording):
    replayed(recording.parents[1] / "notebooks" / f"{recording.stem}.ipynb", recording)
