"""matmul's tiles, its split sums, and operands that are transposed or not aligned."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import assert_close, compiled_for, drawn, each_dtype, interpreting_as
from support.repeats import each_card, seeds, with_repeats
from triton.tools.tensor_descriptor import TensorDescriptor

from tutorlib import kernels, models
from tutorlib.kernels import matmul_plans, tiled_matmul
from tutorlib.kernels.matmul_operands import aligned, copy_kernel, with_aligned_rows
from tutorlib.kernels.matmul_plans import choose_bands, choose_plan
from tutorlib.kernels.tiled_matmul import launch_plan, launch_widened
from tutorlib.runtime.resources import planned_launches
from tutorlib.runtime.routing import Target, running_on, target_for

pytestmark = [pytest.mark.any_triton, pytest.mark.memcheck]

H100 = Target.of(models.gpu("H100"))
each_way_round = pytest.mark.parametrize("flips", ["", "b", "a", "ab"])


@pytest.fixture(autouse=True)
def as_an_h100():
    with interpreting_as(sms=H100.sms, shared_per_block=H100.shared_per_block, tma=True):
        yield


def operands(m, n, k, flips="b", dtype=torch.float16, device="cpu"):
    """Those named in `flips` are transposed views, as a Linear's weight is."""
    random = partial(torch.randn, device=device, dtype=dtype)
    a = random(k, m).T if "a" in flips else random(m, k)
    return a, random(n, k).T if "b" in flips else random(k, n)


def check(a, b):
    assert_close(kernels.matmul(a, b), a.double() @ b.double())


def parts_of(a, b):
    return choose_plan(len(a), b.shape[1], len(b), a.element_size(), target_for(a)).parts


def tiles_for(target):
    if target.capability < (8, 0):
        return matmul_plans._WITHOUT_TENSOR_CORES
    roomy = target.shared_per_block >= H100.shared_per_block
    return matmul_plans._IN_MUCH_SHARED_MEMORY if roomy else matmul_plans._IN_LITTLE_SHARED_MEMORY


@each_dtype
@each_way_round
@pytest.mark.parametrize("m, n, k", [(1, 136, 520), (72, 200, 104), (67, 101, 99), (40, 1, 33)])
def test_few_rows_and_odd_sides(device, dtype, flips, m, n, k):
    check(*operands(m, n, k, flips, dtype, device))


@each_dtype
@pytest.mark.parametrize("m, n, k, flips", [(24, 40, 8200, "a"), (3, 7, 9001, "b")])
def test_a_long_sum_is_split(device, dtype, m, n, k, flips):
    a, b = operands(m, n, k, flips, dtype, device)
    assert parts_of(a, b) > 1
    check(a, b)


@each_way_round
@pytest.mark.parametrize("parts", [1, 3])
def test_every_tile(device, flips, parts):
    for tile in tiles_for(target_for(torch.empty(0, device=device))):
        shape = tile.block_m + 8, tile.block_n + 8, 7 * tile.block_k + 8
        a, b = operands(*shape, flips, device=device)
        c = a.new_empty(shape[:2])
        with running_on(a):
            launch_plan(a, b, c, replace(tile, parts=parts))
        assert_close(c, a.double() @ b.double())


@each_way_round
@pytest.mark.parametrize("n", [520, 517], ids=["by descriptor", "by pointers"])
def test_programs_that_take_several_tiles(device, flips, n):
    for tile in tiles_for(target_for(torch.empty(0, device=device)))[:2]:
        a, b = operands(2 * tile.block_m + 8, n, 2 * tile.block_k + 8, flips, device=device)
        c = a.new_empty(len(a), n)
        with running_on(a):
            launch_plan(*aligned(a, b), c, replace(tile, programs=4))
        assert_close(c, a.double() @ b.double())


def test_only_large_tiles_that_outnumber_the_sms_are_persistent():
    shapes = (8192, 2304, 768), (4224, 1024, 4096), (1, 128_256, 4096)
    assert [choose_plan(*shape, 2, H100).programs for shape in shapes] == [H100.sms, None, None]
    assert not choose_plan(*shapes[0], 2, Target.of(models.gpu("A100 80GB"))).programs


def test_parts_that_would_overflow_fp16_may_cancel(device):
    a, b = (x.fill_(64) for x in operands(8, 8, 16_384, device=device))
    b[8192:] = -64
    assert parts_of(a, b) > 1 and not kernels.matmul(a, b).any()


def test_an_infinity_stays_in_its_row_and_a_nan_in_its_column(device):
    a, b = operands(5, 9, 9001, device=device)
    a[1, -1], b[0, 2] = torch.inf, torch.nan
    c, exact = kernels.matmul(a, b), a.double() @ b.double()
    assert torch.equal(c.isnan(), exact.isnan()) and torch.equal(c.isinf(), exact.isinf())


@pytest.mark.parametrize("stride", [2**30, 2**30 + 1], ids=["aligned", "odd"])
def test_a_split_sum_with_offsets_past_32_bits(device, stride):
    storage = torch.empty(2 * stride + 9000, dtype=torch.float16, device=device)
    x = storage.as_strided((3, 9000), (stride, 1)).copy_(torch.randn(3, 9000))
    assert parts_of(x, x.T) > 1
    check(x, x.T)


@settings(max_examples=seeds(20), deadline=None, derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 3000), st.booleans(), st.data())
def test_random_cases_by_pointers_and_by_descriptors(m, n, k, tma, data):
    with interpreting_as(tma=tma):
        check(*drawn(data, (m, k), (k, n)))


@pytest.mark.gpu
def test_a_split_sum_is_the_same_on_every_run():
    a, b = operands(64, 64, 100_000, "a", torch.float32, "cuda")
    first = kernels.matmul(a, b)
    assert parts_of(a, b) > 1 and all(torch.equal(first, kernels.matmul(a, b)) for _ in range(20))


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(1, 10**6), st.sampled_from([2, 4]))
@settings(derandomize=True, database=None, deadline=None)
def test_parts_cover_the_sum_in_one_wave_and_none_is_empty(m, n, k, itemsize):
    plan = choose_plan(m, n, k, itemsize, H100)
    depth = plan.slabs_a_part(k) * plan.block_k
    assert (plan.parts - 1) * depth < k <= plan.parts * depth
    assert plan.parts == 1 or plan.parts * plan.tiles(m, n) <= H100.sms


def test_a_nearly_empty_last_wave_gets_a_plan_of_its_own():
    (full,), (first, rest) = (choose_bands(m, 1024, 4096, 2, H100) for m in (8448, 8464))
    assert (full.plan.block_m, full.plan.block_n) == (128, 256) and first == full
    assert (rest.start, rest.stop, rest.plan.block_m) == (8448, 8464, 16)


@pytest.mark.parametrize(
    "m, n, width, swapped",
    [(6304, 768, 320, True), (1280, 4096, 320, False), (640, 4096, 160, False)],
)
def test_a_wider_tile_saves_a_second_wave(m, n, width, swapped):
    (band,) = choose_bands(m, n, 4096, 2, H100)
    assert (band.plan.width, band.plan.swapped) == (width, swapped)
    assert band.plan.tiles(m, n) <= H100.sms < replace(band.plan, extra=0).tiles(m, n)


@pytest.mark.parametrize(
    "n, itemsize, gpu", [(768, 4, "H100"), (767, 2, "H100"), (768, 2, "A100 80GB")]
)
def test_no_tile_is_widened_without_descriptors_and_tensor_cores(n, itemsize, gpu):
    bands = choose_bands(6304, n, 4096, itemsize, Target.of(models.gpu(gpu)))
    assert not any(band.plan.extra for band in bands)


@each_way_round
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("tile", matmul_plans._WIDENED, ids=lambda tile: tile.width)
def test_every_widened_tile(device, tile, swapped, flips):
    """The output ends within some tiles' extra columns, and before those of others."""
    a, b = operands(344, 600, 7 * tile.block_k + 8, flips, device=device)
    if target_for(a).shared_per_block < H100.shared_per_block:
        pytest.skip("needs Hopper's shared memory")
    c = a.new_full((344, 600), torch.nan)
    with running_on(a):
        launch_widened(*aligned(a, b), c, replace(tile, swapped=swapped))
    assert_close(c, a.double() @ b.double())


@each_way_round
def test_both_bands_are_right(device, monkeypatch, flips):
    monkeypatch.setattr(matmul_plans, "_SECOND_LAUNCH", 0)
    three_sms = replace(target_for(torch.empty(0, device=device)), sms=3)
    monkeypatch.setattr(tiled_matmul, "target_for", lambda x: three_sms)
    a, b = operands(389, 251, 1001, flips, device=device)
    assert len(choose_bands(389, 251, 1001, 2, three_sms)) == 2 or not target_for(a).tma
    check(a, b)


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("m, n, k", [(6304, 768, 3072), (641, 4088, 1001), (8464, 1024, 4096)])
def test_large_shapes_with_a_wave_and_a_bit_more(dtype, m, n, k):
    for _ in range(3):  # the third call is remembered
        check(*operands(m, n, k, dtype=dtype, device="cuda"))


@each_way_round
@pytest.mark.parametrize("side, copies", [(1000, 0), (1001, 2), (5000, 1), (5001, 2), (5008, 0)])
def test_hopper_reads_by_descriptors_and_copies_only_what_is_not_aligned(flips, side, copies):
    call = partial(kernels.matmul, *operands(side, side, side, flips, device="meta"))
    launches = planned_launches(call, models.gpu("H100"))
    assert sum(launch.kernel is copy_kernel for launch in launches) == copies
    assert all(isinstance(launches[copies].arguments[name], TensorDescriptor) for name in "ab")


@pytest.mark.parametrize(
    "m, n, copied", [(1000, 1000, ""), (4096, 4096, "b"), (8192, 1000, "b"), (1000, 8192, "a")]
)
def test_of_rows_that_start_within_a_sector_at_most_one_operands_are_copied(m, n, copied):
    given = operands(m, n, 1000)
    with running_on(given[0]):
        found = aligned(*given)
    assert [x is not y for x, y in zip(given, found, strict=True)] == [x in copied for x in "ab"]


@pytest.mark.parametrize("cols, stride", [(9, 16), (41, 48), (65, 128), (1001, 1024)])
def test_a_copy_of_long_rows_starts_each_on_a_line_of_l2(cols, stride):
    x = torch.randn(5, cols).half()
    with running_on(x):
        copy = with_aligned_rows(x)
    assert copy.stride() == (stride, 1) and torch.equal(copy, x)


@pytest.mark.slow
@each_card
@pytest.mark.parametrize("flips", with_repeats(["", "b", "a"], always=["b"]))
@pytest.mark.parametrize("parts", with_repeats([1, 3], always=[3]))
def test_every_tile_fits(gpu, flips, parts):
    card, (a, b) = models.gpu(gpu), operands(1024, 1024, 4096, flips, device="meta")
    for tile in tiles_for(Target.of(card)):
        call = partial(launch_plan, a, b, a.new_empty(1024, 1024), replace(tile, parts=parts))
        for used in compiled_for(gpu, call):
            assert used.shared <= card.shared_per_block and not used.spilled, tile


@pytest.mark.slow
@pytest.mark.parametrize("n", [2304, 2303], ids=["by descriptor", "by pointers"])
def test_persistent_tiles_fit(n):
    card, (a, b) = models.gpu("H100"), operands(8192, n, 768, device="meta")
    for tile in tiles_for(H100)[:2]:
        call = partial(launch_plan, a, b, a.new_empty(8192, n), replace(tile, programs=H100.sms))
        for used in compiled_for("H100", call):
            assert used.shared <= card.shared_per_block and not used.spilled, tile


@pytest.mark.slow
@pytest.mark.parametrize("flips", with_repeats(["", "b", "a"], always=["b"]))
@pytest.mark.parametrize("swapped", [False, True])
def test_widened_tiles_fit(swapped, flips):
    card, (a, b) = models.gpu("H100"), operands(1024, 1024, 4096, flips, device="meta")
    for tile in matmul_plans._WIDENED:
        plan = replace(tile, swapped=swapped)
        call = partial(launch_widened, a, b, a.new_empty(1024, 1024), plan)
        for used in compiled_for("H100", call):
            assert used.shared <= card.shared_per_block and not used.spilled, tile
