"""The CUDA interpreter beside an H100, whose answers `support.cuda_truth` keeps in two files."""

import json
from pathlib import Path

import pytest
import torch
from support import cuda_launches, cuda_truth
from support.cuda_launches import TASKS, WITH_CUDA, samples
from support.guest_kernels import PROBES, RACY, SOUND
from support.repeats import with_repeats

from tutorlib.diagnosis.agreement import compare, tolerance_for

LAUNCHES, RACES = (
    json.loads(Path(__file__).with_name(f"h100_{name}.json").read_text())["cases"]
    for name in ("launches", "races")
)
STALE = "is new or has changed. Run support.cuda_truth on an H100."
# The counters that differ, for the reasons in docs/cuda.md. All others are equal.
MERGED = {
    name: {"wavefronts"}
    for name in (
        *("sum_in_blocks_of_100", "compaction_by_ballot", "tiled_matmul"),
        *("running_max", "filter", "linear", "matmul"),
        *("softmax", "shuffling", "shared_tiles", "register_tiles"),
    )
} | {"argmax_rows": {"wavefronts", "store_wavefronts"}}
ADDED = {
    "argmax_rows": {"sectors"},
    "float_max_by_cas": {"sectors"},
    "privately float": {"wavefronts"},
}


def allowed(*tensors):
    """The usual tolerances, with that of `report` for float64. Integers must be equal."""
    return max(tolerance_for(tensors), 1e-12 * any(x.dtype == torch.float64 for x in tensors))


def assert_as_on_the_h100(key, saved):
    assert key in LAUNCHES, f"{key} {STALE}"
    theirs, (run, ours) = LAUNCHES[key], saved.traced()
    assert theirs["error"] <= allowed(*run.result), key
    assert bool(theirs["samples"]) == bool(run.bytes_stored), key
    for index, expected in theirs["samples"].items():
        tensor = run.result[int(index)]
        atol = allowed(tensor) * float(tensor.double().nan_to_num(0, 0, 0).abs().max())
        wanted = pytest.approx(expected, rel=0, abs=atol, nan_ok=True)
        assert samples(tensor) == wanted, f"{key} is wrong, or its random inputs have changed."
    fewer = {name for name, count in ours.items() if theirs[name] < count}
    more = {name for name, count in ours.items() if theirs[name] > count}
    name = key.split()[0]
    if name == "privately":
        name += f" {saved.defines['T']}"
    assert (fewer, more) == (MERGED.get(name, set()), ADDED.get(name, set())), key
    assert not fewer or any(line.may_merge for line in run.lines)
    assert all(ours[counter] <= 2 * theirs[counter] for counter in fewer)


@pytest.mark.parametrize("name", SOUND)
def test_a_guest_gives_what_its_author_expects(device, name):
    case, saved = SOUND[name], cuda_launches.of_a_guest(name)
    places = [index for index, each in enumerate(saved.arguments) if torch.is_tensor(each)]
    found = dict(zip(places, saved.run(device), strict=True))
    for index, expected in case.reference(*saved.arguments).items():
        assert not compare(found[index], expected, case.tolerance).fault
        assert case.tolerance or torch.equal(found[index].to(expected.dtype), expected)


@pytest.mark.parametrize("name", SOUND | PROBES)
def test_a_guest(name):
    assert_as_on_the_h100(name, cuda_launches.of_a_guest(name))


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.slow
def test_a_solution(name):
    launches = cuda_launches.of_a_solution(name)
    assert launches
    for saved in launches:
        assert_as_on_the_h100(saved.key, saved)


@pytest.mark.parametrize("path", with_repeats(WITH_CUDA, always=[]), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_lesson(path):
    launches = cuda_launches.of_lessons([path])
    assert launches
    for saved in launches:
        if saved.races:
            assert any(RACES[saved.key].values()), saved.key
        else:
            assert_as_on_the_h100(saved.key, saved)


@pytest.mark.parametrize("name", [*RACY, *cuda_truth.planted_in_exercises()])
def test_a_planted_race_is_real(name):
    assert name in RACES, f"{name} {STALE}"
    assert RACES[name]["racecheck"] or RACES[name]["wrong"]
