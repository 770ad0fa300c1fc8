"""Remembered launchers, with no GPU: what reaches the compiled kernels, and when it steps aside.

tests/kernels/test_repeated_calls.py checks the values, on a GPU.
"""

import gc
import subprocess
import sys
import threading
import weakref
from dataclasses import dataclass
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from support.pretended_gpu import CARD, Pointer, pretending
from support.repeated_calls import CASES, refusals_after_good_calls
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from tutorlib import kernels, models
from tutorlib.measure.fingerprint import signature
from tutorlib.runtime import remembering
from tutorlib.runtime.remembering import forget, remembered
from tutorlib.runtime.resources import planned_launches

pytestmark = pytest.mark.any_triton


@pytest.fixture
def gpu():
    with pretending() as pretended:
        yield pretended


@triton.jit
def pair_kernel(source, target, n, SCALE: tl.constexpr = 1):
    pass


def into_new(x, n=1):
    out = x.new_empty(x.shape)
    pair_kernel[(n,)](x, out, n)
    return out


def warmed(launcher, *args):
    launcher = remembered(launcher)
    for _ in range(2):
        launcher(*args)
    return launcher


def sent_by(gpu, call, *args):
    gpu.sent.clear()
    return call(*args), list(gpu.sent)


def is_repeated(gpu, call, *args):
    _, sent = sent_by(gpu, call, *args)
    assert sent
    return not any(launch.by_triton for launch in sent)


def account(gpu, call, tensors):
    """A call's launches and results, with each address as a place in an input or a result.

    Any other address is in scratch memory, and is known by when it first appears.
    """
    results, sent = sent_by(gpu, call, *tensors)
    results = results if isinstance(results, tuple) else (results,)
    storages, scratch = [x.untyped_storage() for x in (*tensors, *results)], {}

    def placed(value):
        if isinstance(value, tuple):
            return tuple(map(placed, value))
        if not isinstance(value, Pointer):
            return value
        for number, storage in enumerate(storages):
            if 0 <= value.address - storage.data_ptr() < storage.nbytes():
                return number, value.address - storage.data_ptr()
        return "scratch", scratch.setdefault(value.address, len(scratch))

    launches = [(launch.code, launch.grid, placed(launch.arguments)) for launch in sent]
    return launches, [(x.shape, x.stride(), x.dtype, x.storage_offset()) for x in results]


def assert_repeats_itself(gpu, call, inputs):
    """On tensors that it has not seen, the routine sends what the launcher itself would."""
    earlier = [inputs() for _ in range(3)]
    for tensors in earlier:
        call(*tensors)
    tensors = inputs()
    assert is_repeated(gpu, call, *tensors)
    repeated = account(gpu, call, tensors)
    forget()
    assert repeated == account(gpu, call, tensors)
    assert all(launch.by_triton for launch in gpu.sent)


@pytest.mark.parametrize("card", ["H100", "T4"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_a_repeated_call_sends_what_the_launcher_would(name, mode, card):
    with pretending(card) as gpu, mode():
        assert_repeats_itself(gpu, CASES[name], partial(CASES[name].inputs, "cpu"))


@pytest.mark.parametrize("name", ["softmax", "attention", "wide attention"])
def test_both_passes_of_training_are_repeated(gpu, name):
    def step(*tensors):
        *leaves, dout = tensors
        out = CASES[name](*leaves)
        return out, *torch.autograd.grad(out, leaves, dout)

    def inputs():
        leaves = CASES[name].inputs("cpu")
        return [*(x.requires_grad_() for x in leaves), torch.randn_like(leaves[0])]

    assert_repeats_itself(gpu, step, inputs)


def test_descriptors_are_encoded_once_for_each_set_of_addresses(gpu):
    def launcher(x):
        pair_kernel[(1,)](x, x, 1)

    layers, call = [torch.ones(8) for _ in range(3)], warmed(launcher, torch.ones(8))
    gpu.encodings = 0
    for x in layers * 4:
        _, (sent,) = sent_by(gpu, call, x)
        assert sent.arguments[0] == Pointer(x.data_ptr())
    assert gpu.encodings == len(layers)


def test_inputs_that_share_memory_need_not_share_it_next_time(gpu):
    case = CASES["attention"]
    apart = case.inputs("cpu")
    expected = account(gpu, case, apart)
    for sharing in ([apart[0]] * 3, list(torch.stack(apart))):
        forget()
        for _ in range(3):
            case(*sharing)
        assert is_repeated(gpu, case, *sharing)
        assert account(gpu, case, apart) == expected


@pytest.mark.parametrize(
    "other",
    [
        lambda x: (x[:3], 1),
        lambda x: (x.T, 1),
        lambda x: (x.half(), 1),
        lambda x: (torch.randn(17)[1:].view(4, 4), 1),
        lambda x: (x, 2),
        lambda x: (x, True),
    ],
    ids=["shape", "strides", "dtype", "alignment", "number", "type of number"],
)
def test_another_kind_of_call_goes_to_the_launcher(gpu, other):
    x = torch.randn(4, 4)
    launcher = warmed(into_new, x, 1)
    assert is_repeated(gpu, launcher, torch.randn(20)[4:].view(4, 4), 1)
    assert not is_repeated(gpu, launcher, *other(x))


def test_bad_input_is_refused_after_good_input_of_its_shape(gpu):
    for good, bad, error, words in refusals_after_good_calls("cpu"):
        for _ in range(4):
            good()
        assert is_repeated(gpu, good) or "2001" in words  # a list becomes a new tensor each time
        for _ in range(3):
            with pytest.raises(error, match=words):
                bad()


def test_a_tangent_and_a_lazy_sign_are_noticed_after_plain_calls(gpu):
    z = torch.randn(4, 8, dtype=torch.complex64)
    for _ in range(3):
        kernels.softmax(z.imag)
    _, (launch,) = sent_by(gpu, kernels.softmax, z.conj().imag)
    assert Pointer(z.imag.data_ptr()) not in launch.arguments
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has a tangent"):
        kernels.softmax(forward_ad.make_dual(z.imag, z.real))


def test_gradients_and_autocast_count_after_calls_without(gpu):
    x = torch.randn(4, 8).half().requires_grad_()
    with torch.no_grad():
        assert [kernels.softmax(x).dtype for _ in range(3)] == [torch.float16] * 3
    assert kernels.softmax(x).requires_grad
    torch.set_autocast_enabled("cuda", True)  # torch.autocast would want a real GPU
    try:
        assert kernels.softmax(x.detach()).dtype == torch.float32
    finally:
        torch.set_autocast_enabled("cuda", False)


KEPT = torch.ones(4, 4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "launcher",
    [
        lambda x: into_new(x.T.contiguous()),
        lambda x: into_new(x.T.reshape(-1)),
        lambda x: into_new(x.to(torch.float16)),
        lambda x: into_new(x).add_(1),
        lambda x: into_new(x).fill_(1),
        lambda x: into_new(x, int(x[0, 0])),
        lambda x: into_new(KEPT),
        lambda x: into_new(x.as_strided((4,), (1,), 0)),
        lambda x: (into_new(x), x),
        lambda x: (into_new(x), 5),
        lambda x: into_new(x).view(torch.int32),
    ],
)
def test_a_launcher_that_does_more_is_called_every_time(gpu, launcher, mode):
    with mode():
        x = torch.ones(4, 4)
        assert not is_repeated(gpu, warmed(launcher, x), x)


def test_zeros_views_and_a_grid_that_is_a_function_are_repeated(gpu):
    @remembered
    def launcher(x):
        counts, out = x.new_zeros(5), torch.empty_like(x)
        pair_kernel[lambda chosen: (chosen["n"], chosen["SCALE"])]((x[1:], counts), out[2], n=3)
        return counts, out.T[1:]

    assert_repeats_itself(gpu, launcher, lambda: [torch.randn(4, 4)])
    for _ in range(5):
        counts, _ = launcher(torch.randn(4, 4))
        assert not counts.any()
        counts.fill_(1)


def test_tensors_may_come_in_a_dataclass(gpu):
    @dataclass(frozen=True)
    class Packed:
        values: torch.Tensor
        bits: int

    launcher = remembered(lambda packed: into_new(packed.values, packed.bits))
    assert_repeats_itself(gpu, lambda x: launcher(Packed(x, 4)), lambda: [torch.randn(4)])
    launcher(Packed(torch.randn(4), 4))
    assert not is_repeated(gpu, launcher, Packed(torch.randn(4), 8))


def test_it_launches_on_the_current_stream_of_its_tensors_card(gpu):
    launcher = warmed(into_new, x := torch.randn(4))
    gpu.stream, gpu.card = 7, 3
    _, (launch,) = sent_by(gpu, launcher, x)
    assert (launch.by_triton, launch.stream, launch.card, gpu.card) == (False, 7, CARD, 3)


def test_nothing_is_noted_while_a_graph_is_captured(gpu):
    gpu.capturing, x = True, torch.randn(4)
    assert not is_repeated(gpu, warmed(into_new, x), x)


def test_another_threads_launches_stay_out_of_a_routine(gpu):
    other = remembered(into_new)

    def launcher(x):
        thread = threading.Thread(target=lambda: [other(x, 2) for _ in range(3)])
        thread.start()
        thread.join()
        return into_new(x)

    _, sent = sent_by(gpu, warmed(launcher, x := torch.randn(4)), x)
    assert [(launch.grid, launch.by_triton) for launch in sent] == [((1, 1, 1), False)]


def test_a_new_thread_is_given_a_context_once(gpu):
    launcher = warmed(into_new, x := torch.randn(4))
    thread = threading.Thread(target=lambda: [launcher(x) for _ in range(3)])
    thread.start()
    thread.join()
    assert gpu.bound.count(thread) == 1


def test_an_error_while_noting_leaves_triton_as_it_was(gpu):
    run, launcher = triton.JITFunction.run, remembered(lambda x: into_new(x) + x[5])
    for _ in range(3):
        with pytest.raises(IndexError):
            launcher(torch.randn(4))
    assert triton.JITFunction.run is run
    assert is_repeated(gpu, warmed(into_new, x := torch.randn(4)), x)


def test_it_steps_aside_for_whoever_is_watching(gpu):
    launcher = warmed(into_new, x := torch.randn(4))
    assert len(planned_launches(partial(launcher, x), models.gpu("T4"))) == 1
    with FlopCounterMode(display=False):
        assert not is_repeated(gpu, launcher, x)
    triton.knobs.runtime.launch_enter_hook.add(print)
    try:
        assert not is_repeated(gpu, launcher, x)
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(print)
    assert is_repeated(gpu, launcher, x)


def test_a_test_that_patches_a_plan_gets_the_new_plan(gpu, monkeypatch):
    case = CASES["attention"]
    tensors = case.inputs("cpu")
    before = [account(gpu, case, tensors) for _ in range(3)]
    monkeypatch.setattr("tutorlib.kernels.tiled_attention.row_width", lambda q: 128)
    assert account(gpu, case, tensors) not in before


@pytest.mark.parametrize("name", CASES)
def test_no_tensor_is_kept_alive(gpu, name):
    gc.disable()  # a cycle would hold a GPU's memory until the next collection
    try:
        for _ in range(3):
            tensors = CASES[name].inputs("cpu")
            held = [weakref.ref(x.untyped_storage()) for x in (*tensors, CASES[name](*tensors))]
            del tensors
            assert not any(storage() is not None for storage in held)
    finally:
        gc.enable()


def test_the_oldest_kinds_do_not_stay_for_good(gpu, monkeypatch):
    monkeypatch.setattr(remembering, "MOST_KINDS", 8)
    launcher = warmed(into_new, x := torch.randn(4), 1)
    assert is_repeated(gpu, launcher, x, 1)
    for n in range(2, 11):
        launcher(x, n)
    assert not is_repeated(gpu, launcher, x, 1)


@pytest.mark.parametrize("layers, notes, called", [(1, 0, 10), (4, 10, 11)])
def test_a_growing_cache_is_planned_once_a_step(gpu, monkeypatch, layers, notes, called):
    noted, count = remembering.noted, []
    monkeypatch.setattr(remembering, "noted", lambda *args: count.append(1) or noted(*args))
    q, cache = torch.randn(1, 2, 1, 64).half(), torch.randn(layers, 2, 1, 2, 60, 64).half()
    for length in range(50, 60):
        for k, v in cache[..., :length, :]:
            kernels.decode_attention(q, k, v)
    assert len(gpu.sent) == 10 * layers
    assert (len(count), sum(launch.by_triton for launch in gpu.sent)) == (notes, called)


def test_a_fingerprint_is_of_the_launcher_behind_the_decorator():
    @remembered
    def launcher(x):
        return into_new(x)

    decorated = launcher

    def launcher(x):
        return into_new(x)

    assert signature(decorated) == signature(launcher) and signature(decorated).uses_triton


@pytest.mark.parametrize(
    "kernel, parts",
    [
        (
            kernels.attention,
            ["tiled_attention.choose_tile", "attention_gradients.choose_query_tile"],
        ),
        (kernels.softmax, ["fused_softmax.split_scale", "softmax_gradient.as_matrices"]),
    ],
)
def test_a_fingerprint_reaches_both_passes(monkeypatch, kernel, parts):
    seen = {signature(kernel)}
    for part in parts:
        monkeypatch.setattr(f"tutorlib.kernels.{part}", into_new)
        seen.add(signature(kernel))
    assert len(seen) == 3


@pytest.mark.slow
def test_eager_training_does_not_import_the_compiler():
    program = """
import sys, torch
from support.pretended_gpu import pretending
from tutorlib import kernels
with pretending():
    for _ in range(3):
        x = torch.ones(4, 8, requires_grad=True)
        kernels.softmax(x).sum().backward()
sys.exit("torch._dynamo" in sys.modules)
"""
    path = f"import sys; sys.path[:0] = {sys.path!r}"
    subprocess.run([sys.executable, "-c", path + program], check=True)
