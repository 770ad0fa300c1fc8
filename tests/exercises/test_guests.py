"""Answers that were written without a look at the grader."""

import tomllib
from pathlib import Path

import pytest
from support import guests
from support.guests import first, second, third
from support.repeats import with_repeats

import tutorlib

pytestmark = [pytest.mark.usefixtures("untimed"), pytest.mark.slow]

DRAWS = {"first": first.DRAW, "second": second.DRAW, "third": third.DRAW}
FLAWED = {f"{name}.{g.answer.__name__}": g for name, draw in DRAWS.items() for g in draw.flawed}
SOUND = {f"{name}.{g.answer.__name__}": g for name, draw in DRAWS.items() for g in draw.sound}
LABELS = tomllib.loads(Path(guests.__file__).with_name("causes.toml").read_text())
CAUSES = {f"{draw}.{name}": cause for draw in LABELS for name, cause in LABELS[draw].items()}
# docs/exercises.md says why these pass.
PASSING = {
    "first.attention_with_tf32_scores",
    "first.cuda_add_assuming_alignment",
    "first.key_state_through_fp16",
    "second.count_labels_in_16_bits",
}
ONE_OF_EACH_CAUSE = {cause: name for name, cause in CAUSES.items()}.values()


def test_every_flawed_answer_has_a_cause_or_is_known_to_pass():
    assert sorted([*CAUSES, *PASSING]) == sorted(FLAWED)
    assert len(FLAWED) == len(SOUND) == 120


@pytest.mark.parametrize("name", with_repeats(CAUSES, always=ONE_OF_EACH_CAUSE))
def test_a_flawed_answer_fails_with_its_cause(name):
    guest = FLAWED[name]
    verdict = tutorlib.check(guest.exercise, guest.answer)
    assert verdict.cause == CAUSES[name], f"{guest.about}\n{verdict.message}"


@pytest.mark.parametrize("name", with_repeats(SOUND, always=[*SOUND][::8]))
def test_an_unusual_right_answer_passes(name):
    guest = SOUND[name]
    verdict = tutorlib.check(guest.exercise, guest.answer)
    assert verdict.passed, f"{guest.about}\n{verdict.message}"
