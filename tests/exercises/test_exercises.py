"""Every exercise: its solution, its stub, its budget, and wrong and other right answers."""

import re
from collections import Counter
from functools import partial

import pytest
from support import cuda_answers, other_answers
from support.repeats import with_repeats
from support.solutions import solved
from support.wrong_answers import WRONG as WRONG_IN_TRITON
from torch.utils._python_dispatch import TorchDispatchMode

import tutorlib
from tutorlib import models
from tutorlib.diagnosis.agreement import in_float64
from tutorlib.exercises import catalog, kernel_tasks, speed
from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.handouts import answer_in, handout
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.runs import Draw
from tutorlib.runtime.resources import planned_launches, resources_of

TASKS = {task.name: task for tasks in catalog.lessons().values() for task in tasks}
KERNELS = [name for name, task in TASKS.items() if isinstance(task, KernelTask)]
IN_CUDA = [name for name in KERNELS if TASKS[name].language == "CUDA"]
WRONG = [*WRONG_IN_TRITON, *cuda_answers.WRONG]
ESTIMATES = [name for name, task in TASKS.items() if isinstance(task, Estimate)]

pytestmark = [pytest.mark.usefixtures("untimed"), pytest.mark.any_triton]


def test_every_lesson_has_three_exercises_and_no_name_is_used_twice():
    counts = [len(tasks) for tasks in catalog.lessons().values()]
    assert min(counts) >= 3 and sum(counts) == len(TASKS) >= 35
    assert len(KERNELS) >= 16
    assert all(Counter(name for name, *_ in WRONG)[name] >= 3 for name in KERNELS)


@pytest.mark.parametrize("name", TASKS)
def test_the_solution_passes_and_the_stub_is_not_attempted(name):
    verdict = tutorlib.check(name, solved(name))
    assert verdict.passed and "compile" not in verdict.message, verdict.message
    assert "TF32" not in verdict.message
    stub = answer_in(handout(name).stub, name)
    verdict = tutorlib.check(name, stub)
    assert not verdict.passed and "not attempted" in verdict.message
    assert not TASKS[name].grade(stub, 0).passed  # so no cosmetic edit earns a pass


@pytest.mark.parametrize("name", TASKS)
def test_hints_come_in_stages_and_the_solution_is_explained(name):
    count = len(handout(name).hints)
    shown = [tutorlib.hint(name, number).data for number in range(1, count + 1)]
    assert len(set(shown)) >= 2 and f'solution("{name}")' in shown[-1]
    assert len(tutorlib.solution(name).data.split("```")[2].split()) > 15
    with pytest.raises(ValueError, match=f"hints 1 to {count}"):
        tutorlib.hint(name, count + 1)


@pytest.mark.parametrize("name, cause, edits", WRONG, ids=[f"{n}: {c}" for n, c, _ in WRONG])
@pytest.mark.parametrize("seed", with_repeats([0, 20261], always=[0]))
@pytest.mark.slow
def test_a_wrong_kernel_fails_with_the_right_diagnosis(name, cause, edits, seed):
    verdict = tutorlib.check(name, solved(name, edits), seed=seed)
    assert not verdict.passed and verdict.cause == cause, verdict.message
    assert cause in verdict.message
    if name in IN_CUDA:
        assert "line " in verdict.message or verdict.map or verdict.lines or "input" in cause
    elif cause not in ("input overwritten", "wrong shape", "tile too large", "too many programs"):
        assert "<img" in verdict._repr_mimebundle_()["text/html"]


@pytest.mark.filterwarnings("ignore:Logical operators")
@pytest.mark.parametrize(
    "name, edit, words",
    [
        ("add_bias", (") & (", ") and ("), "passed"),
        ("row_range", ("tl.maximum(", "max("), "passed"),
        ("softmax", ("tl.exp(x - tl.max(x, axis=0))", "(x - x.max()).exp()"), "passed"),
        ("logsumexp", ('"), 0.0', '"), 0'), "would not compile for a GPU. CompilationError: Ass"),
        (
            "gram",
            ("    tl.store(", "        if start > K:\n            break\n    tl.store("),
            "Break",
        ),
        ("window_attention", ("(behind >= 0) & (behind < 50)", "0 <= behind < 50"), "chained"),
        ("softplus", ("tl.maximum(x, 0.0)", "x if x > 0 else 0.0"), "tl.where"),
        ("cubic", ("x * x * x", "x**3"), "Tiles have no **"),
        ("cubic", ("@triton.jit\n", ""), "needs @triton.jit"),
        ("cubic", ("tl.load(x_ptr + offs, mask=offs < n)", "x_ptr[offs]"), "write tl.load"),
        ("cubic", ("tl.load(x_ptr + offs, mask=offs < n)", "x_ptr + offs"), "is an address"),
        ("cubic", ("triton.cdiv(len(x), block)", "len(x) // block"), "no programs"),
        ("row_range", ("tl.maximum(", "tl.max("), "use tl.maximum"),
        ("matmul", ('tl.dot(a, b, input_precision="ieee")', "a @ b"), "Use tl.dot"),
        ("matmul", (', input_precision="ieee"', ""), "would round fp32 to TF32"),
        ("attention", ("new_top[:, None]", "new_top"), "[:, None] missing"),
        ("softmax", ("tl.program_id(0) * n", "tl.program_id(0) * BLOCK"), "lets that lane through"),
    ],
)
def test_habits_from_python_and_pytorch_work_or_are_explained(name, edit, words):
    assert words in tutorlib.check(name, solved(name, [edit])).message


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_a_differently_written_kernel_passes(name):
    answer = cuda_answers.OTHER[name] if name in IN_CUDA else getattr(other_answers, name)
    verdict = tutorlib.check(name, answer, seed=7)
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    "name, cause",
    [
        ("cubic", "input read twice or more"),
        ("row_sums", "strided loads"),
        ("rms_norm", "row read twice"),
        ("gram", "unfinished result kept in memory"),
    ],
)
def test_a_detective_case_is_right_and_only_over_budget(name, cause):
    verdict = TASKS[name].grade(answer_in(handout(name).stub, name), 0)
    assert verdict.cause == cause and "The values are right" in verdict.message


@pytest.mark.parametrize("name, cause", cuda_answers.DETECTIVE.items())
def test_a_detective_case_in_cuda_names_its_line(name, cause):
    verdict = TASKS[name].grade(answer_in(handout(name).stub, name), 0)
    assert verdict.cause == cause and re.search(r"In \w+, line \d+: \S", verdict.message)


def test_the_exercises_in_cuda():
    causes = {cause.split()[-1] for cause in cuda_answers.DETECTIVE.values()}
    assert len(IN_CUDA) >= 16 and len(causes) >= 4 and {"conflicts", "warps"} < causes


TILED = [name for name in KERNELS if name not in IN_CUDA and "whole row" not in TASKS[name].admits]


@pytest.mark.parametrize("name", with_repeats(TILED, always=["transpose", "attention"]))
@pytest.mark.slow
def test_the_stated_tile_is_the_smallest_that_meets_the_budget(name, monkeypatch):
    monkeypatch.setattr(kernel_tasks, "SECONDS", 0.01)  # as on a very slow machine
    side = int(re.match(r"\d+", TASKS[name].admits)[0])
    tiles = [tile for tile in ("block", "block_m", "block_n") if f"{tile}=" in handout(name).code]
    smallest = dict.fromkeys(tiles, side)
    verdict = tutorlib.check(name, partial(solved(name), **smallest))
    assert verdict.passed, verdict.message
    assert not tutorlib.check(name, partial(solved(name), **smallest | {tiles[0]: side // 2}))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_the_solution_compiles_and_fits_at_the_size_that_is_timed(name):
    call = partial(solved(name), *TASKS[name].timed(Draw(0, "meta")))
    speed.rehearse(solved(name), TASKS[name], models.gpu("H100"))
    launches = planned_launches(call, models.gpu("H100"))
    assert len(launches) == 1 or (launches and name in IN_CUDA)
    for used in (resources_of(launch, models.gpu("H100")) for launch in launches):
        assert used.shared <= models.gpu("T4").shared_per_block and not used.spilled


class LargestTensor(TorchDispatchMode):
    nbytes = 0

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        result = operator(*args, **kwargs or {})
        self.nbytes = max(self.nbytes, getattr(result, "nbytes", 0))
        return result


@pytest.mark.parametrize("name", KERNELS)
def test_the_reference_fits_a_small_card_at_the_size_that_is_timed(name):
    with LargestTensor() as largest:
        in_float64(TASKS[name].reference, TASKS[name].timed(Draw(0, "meta")))
    assert 0 < largest.nbytes <= 2**29


@pytest.mark.gpu
@pytest.mark.parametrize("name", KERNELS)
def test_on_a_gpu_a_pass_is_timed_beside_the_solution(name):
    verdict = tutorlib.check(name, solved(name))
    assert verdict.passed and re.search(r"takes .*s, and the solution .*measured", verdict.message)


@pytest.mark.parametrize("name", ESTIMATES)
def test_each_known_slip_in_an_estimate_is_named(name):
    assert len(TASKS[name].slips) >= 3
    for number, (cause, _) in TASKS[name].slips.items():
        verdict = tutorlib.check(name, number)
        assert not verdict.passed and verdict.cause == cause


@pytest.mark.parametrize(
    "name, answer, words",
    [
        ("share_row", lambda lane, step: 255 - (step * 32 + (lane ^ 5)), "passed"),
        ("share_row", lambda lane, step: lane, "lane 0, step 0 and lane 0, step 1 both give 0"),
        ("share_row", lambda lane, step: step * 32 + lane + 1, "gives 256, and the last place"),
        ("share_row", lambda lane, step: (step * 32 + lane + 1) % 256, "takes 5 sectors"),
        ("share_row", lambda lane, step: step * 32 + lane / 1, "Divide with //"),
        ("share_row", lambda lane, step: None, "`return` missing"),
        ("share_row", lambda lane: lane, "TypeError"),
        ("share_row", 4, "Expected a function of (lane, step)"),
        ("share_tile", lambda lane, step: (lane // 4, lane % 4 * 8 + step), "passed"),
        ("share_tile", lambda lane, step: lane, "a pair of whole numbers"),
        ("both_ways", lambda r, c: c * 32 + r, "32 sectors for reading a row"),
        ("swizzle_vectors", lambda r, c: r * 8 + (c + r) % 8, "passed"),
        (
            "swizzle_vectors",
            lambda r, c: r * 8 + (c ^ r % 4),
            "Bank 0 holds both row 0, column 0 and row 4,",
        ),
        ("pad_narrow", lambda r, c: r * 17 + c, "out of range"),
        ("swizzle_narrow", lambda r, c: r * 16 + (c ^ r % 16), "takes 2 wavefronts for a column"),
        ("swizzle_narrow", lambda r, c: c * 32 + r, "takes 16 wavefronts for 2 rows"),
    ],
)
def test_layouts_are_graded_by_what_they_cost(name, answer, words):
    verdict = tutorlib.check(name, answer)
    assert words in verdict.message and verdict.passed == (words == "passed")
    assert verdict._repr_mimebundle_()["text/html"]
