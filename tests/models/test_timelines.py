"""The model behind lesson 16's pictures, against sums that can be done by hand."""

from functools import partial
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import compiled_for, inputs

from tutorlib import kernels, models, views


@pytest.mark.parametrize(
    "options, busy",
    [
        ({"softmax": 1024}, 1 / 2),
        ({"softmax": 512, "loads": 512}, 1 / 2),
        ({"softmax": 512, "head_dim": 64}, 1 / 2),
        ({"softmax": 512, "overlap": True}, 1),
        ({"softmax": 1024, "overlap": True}, 2 / 3),
        ({"softmax": 400, "groups": 2}, 1),
        ({"softmax": 3072, "groups": 2}, 1 / 2),
        ({"softmax": 1536, "groups": 2, "overlap": True}, 1),
        ({"softmax": 0, "steps": 1, "jobs": 5, "start": 1024}, 1 / 2),
    ],
)
def test_the_busy_share(options, busy):
    assert models.timeline(**options).busy == pytest.approx(busy, abs=0.005)


@settings(deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3000), st.integers(1, 3), st.booleans())
def test_nothing_does_two_things_at_once(softmax, groups, overlap):
    spans = models.timeline(softmax, groups=groups, overlap=overlap, steps=6, loads=100).spans
    lanes = [[s for s in spans if s.is_matmul]]
    lanes += [[s for s in spans if not s.is_matmul and s.group == g] for g in range(groups)]
    assert [len(lane) for lane in lanes] == [12 * groups] + [12] * groups
    for lane in lanes:
        assert all(a.end <= b.start for a, b in pairwise(sorted(lane, key=lambda s: s.start)))


@pytest.mark.parametrize("head_dim, overlap", list(product([64, 128], [False, True])))
@pytest.mark.parametrize("groups", [1, 2, 3])
def test_a_slower_softmax_never_keeps_the_tensor_cores_busier(groups, head_dim, overlap):
    run = partial(models.timeline, groups=groups, head_dim=head_dim, overlap=overlap)
    shares = [run(softmax).busy for softmax in range(400, 2001, 100)]
    assert shares == sorted(shares, reverse=True)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="softmax must be at least 0"):
        models.timeline(-1)
    with pytest.raises(ValueError, match="groups must be at least 1"):
        models.timeline(1, groups=0)
    with pytest.raises(ValueError, match="at least one timeline"):
        views.timelines({}, "Nothing")


def test_the_inner_loop_has_an_exponential_for_each_score_and_each_row():
    call = partial(kernels.attention, *inputs("meta", 1024, d=128), block_m=64, block_n=64)
    assert compiled_for("H100", call)[0].inner_loop["MUFU"] == 64 * 64 // 128 + 2
    (plain,) = compiled_for("H100", partial(kernels.softmax, inputs("meta", 8)[0]))
    with pytest.raises(ValueError, match="no loop that uses the tensor cores"):
        _ = plain.inner_loop
