"""On a GPU, a kernel's third call of one kind skips its launcher. It must be as right."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from support.numerics import assert_close, attention_reference, gradients
from support.repeated_calls import CASES, refusals_after_good_calls
from torch.utils.checkpoint import checkpoint

from tutorlib import kernels, trace
from tutorlib.runtime.routines import Routine

pytestmark = [pytest.mark.gpu, pytest.mark.memcheck]
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture
def repeats():
    with patch.object(Routine, "repeat", autospec=True, side_effect=Routine.repeat) as spy:
        yield spy


def check(case, tensors):
    assert_close(case(*tensors), case.exact(*tensors))


def warm(case):
    for _ in range(2):
        case(*case.inputs("cuda"))


@each_case
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_new_tensors_give_new_results(repeats, case, mode):
    with mode():
        calls = [case.inputs("cuda", shift=8 * turn) for turn in range(5)]
        results = [case(*tensors) for tensors in calls]
    assert repeats.call_count == 3
    for result, tensors in zip(results, calls, strict=True):
        assert_close(result, case.exact(*tensors))


@each_case
def test_another_alignment_after_an_aligned_call(case):
    warm(case)
    for shift in (1, 1, 1, 0, 1):
        check(case, case.inputs("cuda", shift))


def test_inputs_that_share_memory():
    case = CASES["attention"]
    for _ in range(3):
        q, k, v = case.inputs("cuda")
        for tensors in ((q, q, q), (q, k, k), torch.stack([q, k, v]), (q, k, v)):
            check(case, tensors)


@pytest.mark.parametrize("name", ["softmax", "attention", "wide attention", "grouped attention"])
def test_training_repeats_both_passes(repeats, name):
    case = CASES[name]
    for _ in range(4):
        tensors = case.inputs("cuda")
        dout = torch.randn_like(tensors[0])
        found = gradients(case, tensors, dout)
        expected = gradients(case.exact, [x.double() for x in tensors], dout)
        for result, wanted in zip(found, expected, strict=True):
            assert_close(result, wanted)
    assert repeats.call_count == 4


def test_a_checkpoint_recomputes_the_same():
    case = CASES["attention"]
    tensors = case.inputs("cuda")
    expected = gradients(case, tensors, tensors[0])
    for _ in range(3):
        found = gradients(lambda *x: checkpoint(case, *x, use_reentrant=False), tensors, tensors[0])
        assert all(map(torch.equal, found, expected))


@each_case
def test_it_waits_for_the_work_of_the_current_stream(case):
    warm(case)
    given, wanted = case.inputs("cuda"), case.inputs("cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)  # a launch on any other stream would come before the copies
        result = case(*map(torch.Tensor.copy_, given, wanted))
    torch.cuda.synchronize()
    assert_close(result, case.exact(*wanted))


@each_case
@pytest.mark.allocator
@pytest.mark.parametrize("calls_before", [1, 3])
def test_a_cuda_graph_reads_its_inputs_anew(case, calls_before):
    tensors, graph = case.inputs("cuda"), torch.cuda.CUDAGraph()
    for _ in range(calls_before):
        case(*tensors)
    with torch.cuda.graph(graph):
        results = [case(*tensors) for _ in range(3)]
    for x in tensors:
        x.normal_()
    graph.replay()
    for result in results:
        assert_close(result, case.exact(*tensors))


@pytest.mark.allocator
def test_lengths_that_a_graph_left_unchecked_are_checked_after_it():
    tensors = CASES["decode"].inputs("cuda")
    lengths = torch.tensor([5], device="cuda", dtype=torch.int32)
    kernels.decode_attention(*tensors, key_lengths=lengths)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        for _ in range(3):
            kernels.decode_attention(*tensors, key_lengths=lengths)
    with pytest.raises(ValueError, match="got -1"):
        kernels.decode_attention(*tensors, key_lengths=lengths.fill_(-1))


def test_new_lengths_count_in_a_repeated_call(repeats):
    tensors = CASES["decode"].inputs("cuda")
    for n in (2000, 1, 700, 0, 1999):
        found = kernels.decode_attention(*tensors, key_lengths=torch.tensor([n], device="cuda"))
        assert_close(found, attention_reference(*tensors, key_lengths=[n]))
    assert repeats.called


@each_case
def test_threads_share_a_routine(case):
    warm(case)
    calls = [case.inputs("cuda") for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda tensors: case(*tensors), calls))
    for result, tensors in zip(results, calls, strict=True):
        assert_close(result, case.exact(*tensors))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_case
def test_each_gpu_has_its_own(case):
    for device in ("cuda:0", "cuda:1") * 3:
        check(case, case.inputs(device))


def test_a_cache_that_grows_through_several_layers(repeats):
    q, cache = CASES["decode"].inputs("cuda")[0], torch.randn(3, 2, 1, 2, 1030, 64).half().cuda()
    for length in range(1020, 1030):
        for k, v in cache[..., :length, :]:
            assert_close(kernels.decode_attention(q, k, v), attention_reference(q, k, v))
    assert repeats.call_count == 19


def test_bad_input_is_refused_after_good_input_of_its_shape():
    for good, bad, error, words in refusals_after_good_calls("cuda"):
        for _ in range(4):
            good()
        for _ in range(3):
            with pytest.raises(error, match=words):
                bad()


def test_autocast_counts_after_calls_without():
    case = CASES["softmax"]
    warm(case)
    with torch.autocast("cuda"):
        assert {case(*case.inputs("cuda")).dtype for _ in range(3)} == {torch.float32}


def test_a_trace_sees_a_call_that_was_remembered():
    case = CASES["softmax"]
    warm(case)
    (x,) = case.inputs("cuda")
    assert trace(case, x).bytes_stored == x.nbytes


@pytest.mark.parametrize("name", ["attention", "matmul"])
def test_compiled_code_is_right_every_time(name):
    torch.compiler.reset()
    case = CASES[name]
    compiled = torch.compile(case.kernel, backend="aot_eager", fullgraph=name != "matmul")
    for _ in range(4):
        tensors = case.inputs("cuda")
        assert_close(compiled(*tensors, **case.options), case.exact(*tensors))
