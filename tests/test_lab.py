"""Replaying, claims and verification, on recordings made up for the purpose."""

import dataclasses
import json
import math
import os
import re
from functools import partial
from xml.etree import ElementTree

import pytest
import torch

import tutorlib
from tutorlib import kernels, models, views
from tutorlib.lab import _error_of
from tutorlib.measure import counters, journal, meter, recording, recording_file, shelf
from tutorlib.measure.fingerprint import signature
from tutorlib.measure.reading import Reading

X = torch.empty(8192, 8192, device="meta")
CALL = partial(kernels.transpose, X)


def made_up(*entries):
    return recording.Recording("demo", "run", "2000-01-01", {}, models.gpu("T4"), list(entries), [])


def entry(kind, call, **values):
    return recording.Entry(kind, signature(call).call, signature(call).fingerprint, values)


@pytest.fixture
def shown(monkeypatch):
    seen = []
    monkeypatch.setattr("tutorlib.lab.display", lambda view: seen.append(view.text))
    return seen


@pytest.fixture
def lab(tmp_path, shown):
    times = [entry("time, cold", CALL, time=t) for t in (2e-3, 3e-3)]
    recording_file.save(
        made_up(*times, entry("counters sectors", CALL, sectors=7)), tmp_path / "demo.json"
    )
    return tutorlib.start("demo", recording=tmp_path)


def test_a_replay_follows_the_recorded_card_and_says_so(lab):
    assert (lab.live, lab.gpu, lab.device, lab.big) == (False, models.gpu("T4"), "cpu", "meta")
    first, second = lab.time(kernels.transpose, X), lab.time(kernels.transpose, X)
    assert (repr(first), second) == ("2 ms (recorded on T4)", 3e-3)
    table = views.table({"row": {"rate [B/s]": 4e6 / first, "count": 3}})
    assert table.text.splitlines()[1:] == [
        "row | 2\xa0GB/s | 3",
        "“rate”: recorded on T4 · “count”: modelled",
    ]
    wide = views.table({"row": {"a": first, "b, by rule": 1, "c": second, "d": first}})
    assert wide.text.endswith("\n“b, by rule”: modelled · other figures: recorded on T4")


def test_other_arguments_or_cache_state_get_no_recorded_time(lab, shown):
    assert lab.time(kernels.transpose, X, cache="warm").missing
    assert lab.time(kernels.transpose, X[:4096]).missing
    assert "Modelled: it asks for about 256 MiB, and the T4's roofline gives 839 µs" in shown[-1]


def test_a_missing_result_never_turns_into_a_number(lab, shown):
    ratio = 1 + 2 / lab.time(torch.clone, X) * lab.time(kernels.transpose, X)
    assert math.isnan(ratio) and f"{ratio:.1f}" == "not recorded"
    assert "not recorded" in views.bars({"a": ratio}, "title", "x").text
    lab.claim("It is small.", [0.0, ratio], at_most=1)
    assert "It is small. Skipped" in shown[-1]


def test_a_cpu_time_is_live_unless_the_lesson_is_being_rendered(tmp_path, monkeypatch):
    theirs = made_up(entry("cpu time", partial(sum, range(9999)), time=2.0))
    theirs = dataclasses.replace(theirs, software={"cpu": "Z80"})
    recording_file.save(theirs, tmp_path / "demo.json")
    lab = tutorlib.start("demo", recording=tmp_path)
    assert lab.cpu_time(sum, range(9999)).source.startswith("measured here on")
    monkeypatch.setenv(journal.MODE, "render")
    assert repr(lab.cpu_time(sum, range(9999))) == "2 s (recorded on Z80)"
    assert lab.cpu_time(sum, range(5)).missing


@pytest.mark.parametrize("x", [torch.ones(40, 70), X], ids=["traced", "too large"])
def test_a_report_takes_its_time_from_the_lessons_recording(tmp_path, monkeypatch, x):
    monkeypatch.setenv(journal.RECORDING, "H100")
    call = partial(tutorlib.report, kernels.transpose, x, reference=torch.t)
    recording_file.save(made_up(entry("report", call, time=2e-3, error=0)), tmp_path / "demo.json")
    lab = tutorlib.start("demo", recording=tmp_path)
    tutorlib.start("demo", recording="H200")  # a comparison, which is not kept
    found = call()
    assert (found.seconds, found.agrees, found.gpu) == (2e-3, True, lab.gpu)
    assert found.placement.nbytes == 2 * x.nbytes and "2 ms (recorded on T4," in found.message
    assert tutorlib.report(lambda x: kernels.transpose(x), x, reference=torch.t).seconds is None


def test_a_rendered_check_shows_the_recorded_error_and_still_checks(tmp_path, shown, monkeypatch):
    x = torch.ones(2, 3)
    entries = [entry("error", partial(_error_of, torch.t, torch.t, x), error=3e-7)]
    entries.append(entry("error", partial(_error_of, torch.neg, torch.abs, x), error=0))
    recording_file.save(made_up(*entries), tmp_path / "demo.json")
    lab = tutorlib.start("demo", recording=tmp_path)
    monkeypatch.setenv(journal.MODE, "render")
    lab.verify(torch.t, torch.t, x)
    lab.verify(torch.abs, torch.abs, x)
    assert "3e-07 of the largest value (recorded on T4)" in shown[0] and "computed here" in shown[1]
    with pytest.raises(AssertionError, match="differs from PyTorch"):
        lab.verify(torch.neg, torch.abs, x)


@pytest.mark.parametrize("value", [3, [1, 3], math.nan])
def test_a_false_claim_raises_under_the_tests(lab, value):
    lab.claim("Fine.", [1, 2], at_least=1, at_most=2)
    with pytest.raises(AssertionError, match="False claim: Wrong."):
        lab.claim("Wrong.", value, at_least=1, at_most=2)


def test_a_false_claim_is_a_note_with_a_reason_for_a_learner(lab, shown, monkeypatch):
    monkeypatch.delenv(journal.MODE)
    lab.claim("Fast.", Reading(1, "measured"), at_least=4, needs="tensor cores")
    assert "did not hold" in shown[-1] and "T4 gets no tensor cores from Triton" in shown[-1]


def test_a_live_claim_that_fails_has_the_recorded_figure_beside_it(shown, monkeypatch):
    monkeypatch.delenv(journal.MODE)
    monkeypatch.setattr(meter, "current_gpu", lambda: models.gpu("T4"))
    lab, sentence = tutorlib.start("08_tiled_matmul"), "Tensor cores gain at least 4 times more."
    lab.claim(sentence, Reading(1, "measured here on T4"), at_least=4, needs="tensor cores")
    beside = r"Found: 1 \(measured here on T4\). The unedited .*: [\d.]+ \(recorded on H100\). "
    assert re.search(beside + "The T4 gets no tensor cores", shown[-1])


def test_an_imitated_card_is_held_to_all_but_what_it_measures(lab, shown, monkeypatch):
    monkeypatch.setenv(journal.IMITATED, "T4")
    lab.claim("Fast.", Reading(1, "measured here on T4"), at_least=4)
    assert "did not hold" in shown[-1]
    with pytest.raises(AssertionError, match="False claim: Traced."):
        lab.claim("Traced.", 1, at_least=4)


def test_only_a_card_that_has_what_a_claim_needs_is_held_to_it(lab, shown):
    lab.claim("One block.", 4, at_most=1, needs="hopper")
    assert "did not hold" in shown[-1] and "The T4" in shown[-1]
    with pytest.raises(AssertionError, match="False claim: One block."):
        tutorlib.start("08_tiled_matmul").claim("One block.", 4, at_most=1, needs="hopper")


def test_a_claim_that_cannot_fail_is_refused(lab):
    with pytest.raises(ValueError, match="at_least or at_most"):
        lab.claim("Anything.", 1)


@pytest.mark.parametrize(
    "wrong, words",
    [
        (lambda x: kernels.softmax(x) * 1.001, "differs from PyTorch"),
        (lambda x: kernels.softmax(x).fill_diagonal_(math.nan), "differs from PyTorch"),
        (lambda x: kernels.softmax(x)[:1], "Expected shape"),
        (lambda x: None, "return"),
    ],
)
def test_verify_catches_wrong_results(lab, device, wrong, words):
    x = torch.randn(3, 7, device=device)
    lab.verify(kernels.softmax, lambda x: x.softmax(-1), x)
    with pytest.raises(AssertionError, match=words):
        lab.verify(wrong, lambda x: x.softmax(-1), x)


def test_without_nsight_a_live_lesson_takes_counters_from_the_recording(
    lab, shown, monkeypatch, tmp_path
):
    monkeypatch.setattr(meter, "current_gpu", lambda: models.gpu("L4"))
    monkeypatch.setattr(shelf, "locate", lambda *_: tmp_path / "demo.json")
    monkeypatch.setattr(counters, "find_ncu", lambda: None)
    live = tutorlib.start("demo")
    assert (
        live.live and repr(live.count({0: CALL}, "sectors")[0]["sectors"]) == "7 (recorded on T4)"
    )
    assert "not installed" in shown[-1]


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace("0.002", "NaN"), "damaged"),
        (lambda text: text.replace('"sms": 40', '"sms": 0'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "format 2.*Upgrade"),
        (lambda text: text.replace('"demo"', '"other"'), "is of other, not demo"),
        (lambda text: text + " " * 2**23, "larger than"),
        (lambda text: "[" * 10**5, "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("0.002", "0"), "time is not positive"),
        (lambda text: text.replace("0.002", "9" * 400), "damaged"),
        (lambda text: text.replace('"sms": 40', '"sms": 1000000000'), "sms must be"),
        (lambda text: text.replace('"T4"', "4"), "name must be one line"),
        (lambda text: text.replace('"T4"', '"T4\\u001b[2J"'), "name must be one line"),
        (lambda text: text.replace('"software": {}', '"software": {"cpu": 8}'), "cpu must be"),
        (lambda text: text.replace('"date"', '"day"'), "lacks 'date'"),
    ],
)
def test_a_bad_recording_is_refused(lab, tmp_path, damage, words):
    path = tmp_path / "demo.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(recording.RecordingError, match=words):
        tutorlib.start("demo", recording=path)


def test_an_unknown_recording_is_refused(monkeypatch):
    monkeypatch.setenv(journal.RECORDING, "H1000")
    with pytest.raises(recording.RecordingError, match="No recording 'H1000'.*H100"):
        tutorlib.start("demo")


def test_a_failed_save_keeps_the_previous_file(lab, tmp_path):
    broken = dataclasses.replace(lab.recording, entries=[entry("value", CALL, value=math.nan)])
    with pytest.raises(ValueError):
        recording_file.save(broken, tmp_path / "demo.json")
    assert recording_file.load(tmp_path / "demo.json") == lab.recording


def test_text_from_a_recording_is_shown_as_text(tmp_path):
    name = r"<b>x</b> $\nope$ & *y*"
    card = dataclasses.replace(models.gpu("T4"), name=name)
    theirs = dataclasses.replace(made_up(entry("value", CALL, value=2.0)), gpu=card)
    recording_file.save(theirs, tmp_path / "theirs.json")
    lab = tutorlib.start("demo", recording=tmp_path / "theirs.json")
    found = lab.measure(CALL)
    table, sketch = views.table({"a": {"b": found}}), views.hierarchy(lab.gpu)
    assert "&lt;b&gt;x" in table.html and "<b>x" not in table.html + sketch.html
    assert name in "".join(ElementTree.fromstring(sketch.images["image/svg+xml"]).itertext())
    assert name in views.bars({name: found}, name, "x").text  # and not read as a formula


def test_what_is_no_file_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "demo.json")
    with pytest.raises(recording.RecordingError, match="not a file"):
        tutorlib.start("demo", recording=tmp_path)
