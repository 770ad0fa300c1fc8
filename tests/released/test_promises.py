"""What each release offered still works. Its folder here was written by `make hold-release`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import nbformat
import public_surface
import pytest
import users_code
from support.lessons import ROOT

import tutorlib
from tutorlib.classroom import notebooks
from tutorlib.course import runner, workspace
from tutorlib.measure import recording, recording_file

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))
WITH_OTHER_KERNELS = {"0.1.0"}  # than today's
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
BY_POSITION = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
BY_NAME = "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"


def frozen(release, name):
    return json.loads((release / name).read_bytes())


def breaks(then, now):
    """Why a call that suited the parameters `then` might not suit those of `now`."""
    matched = []
    for place, old in enumerate(then):
        if old["kind"] in BY_POSITION:
            new = next((p for p in now[place : place + 1] if p["kind"] in BY_POSITION), None)
        elif old["kind"] in BY_NAME:
            new = next((p for p in now if p["name"] == old["name"]), None)
        else:
            new = next((p for p in now if p["kind"] == old["kind"]), None)
        matched.append(new)
        if new is None:
            yield f"{old['name']} is gone"
        elif old["kind"] in BY_NAME and (new["kind"] not in BY_NAME or new["name"] != old["name"]):
            yield f"{old['name']} cannot be named"
        elif "default" in old and new.get("default") != old["default"]:
            yield f"{old['name']} has another default"
    for new in now:
        if new not in matched and "default" not in new and not new["kind"].startswith("VAR"):
            yield f"{new['name']} is new, and required"


@pytest.mark.parametrize(
    "now, found",
    [
        (lambda a, b=1, *, c=2: 0, []),
        (lambda a, b=1, c=2, *more, d=3: 0, []),
        (lambda b, a=1, *, c=2: 0, ["a cannot be named", "b cannot be named"]),
        (lambda a, /, b=1, *, c=2: 0, ["a cannot be named"]),
        (lambda a, *, b=1, c=2: 0, ["b is gone"]),
        (lambda a, b=5: 0, ["b has another default", "c is gone"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is new, and required"]),
    ],
)
def test_a_change_of_parameters_is_judged_by_the_calls_that_it_breaks(now, found):
    then = public_surface.parameters(lambda a, b=1, *, c=2: 0)
    assert list(breaks(then, public_surface.parameters(now))) == found


def test_the_first_release_is_held():
    assert RELEASES[0].name == "0.1.0"


@each_release
def test_every_public_name_takes_the_calls_that_it_took(release):
    results, broken = public_surface.results(), []
    for name, then in frozen(release, "names.json").items():
        now = public_surface.parameters(public_surface.look_up(name, results))
        if then is not None:
            broken += [f"{name}: {why}" for why in breaks(then, now)]
    assert broken == []


@each_release
def test_every_command_takes_the_flags_that_it_took(release):
    commands = public_surface.commands()
    for command, then in frozen(release, "commands.json").items():
        now = commands[command]
        assert {name: now.get(name) for name in then} == then, command
        assert not [name for name in now.keys() - then if now[name]["required"]], command


@each_release
def test_a_recording_opens_whole(release, tmp_path):
    paths = sorted(release.glob("recordings/*.json"))
    assert paths
    for path in paths:
        recording_file.save(recording_file.load(path), tmp_path / path.name)
        assert frozen(tmp_path, path.name) == frozen(path.parent, path.name)


@each_release
def test_a_recording_of_a_users_own_code_still_answers(release, tmp_path):
    signs, calls = frozen(release, "fingerprints.json"), users_code.calls()
    entries = [recording.Entry("time, cold", *sign, {"time": 1.0}) for sign in signs.values()]
    theirs = recording_file.load(next(release.glob("recordings/*.json")))
    recording_file.save(replace(theirs, lesson="mine", entries=entries), tmp_path / "mine.json")
    lab = tutorlib.start("mine", recording=tmp_path)
    sources = {name: lab.time(calls[name]).source for name in signs}
    of_a_kernel = "recorded on H100"
    if release.name in WITH_OTHER_KERNELS:
        of_a_kernel += f", with tutorlib {release.name}'s kernel"
    assert set(sources.values()) == {"recorded on H100", of_a_kernel}
    assert {sources[name] for name in ("attention", "matmul", "softmax")} == {of_a_kernel}


@each_release
@pytest.mark.parametrize("edited", [False, True], ids=["untouched", "edited"])
def test_a_lessons_folder_is_upgraded_and_loses_nothing(release, tmp_path, edited):
    folder = shutil.copytree(release / "my-folder", tmp_path / "mine")
    (lesson,) = runner.lessons(folder)
    if edited:
        lesson.write_text(lesson.read_text("utf-8").replace("guess = None", "guess = 3"), "utf-8")
    before = lesson.read_bytes()
    newer = notebooks.read(ROOT / "notebooks" / lesson.name)
    newer.cells.append(nbformat.v4.new_markdown_cell("A new ending."))
    (tmp_path / "course/notebooks").mkdir(parents=True)
    nbformat.write(newer, tmp_path / "course/notebooks" / lesson.name)

    workspace.prepare(folder, tmp_path / "course")
    assert (lesson.read_bytes() == before) == edited
    assert "A new ending." in lesson.with_suffix(".new.ipynb" if edited else ".ipynb").read_text()
