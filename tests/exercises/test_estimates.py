"""The estimates with other numbers."""

import math
import re

import pytest

from tutorlib.exercises import catalog
from tutorlib.exercises.estimates import Estimate, Worked, estimate

ESTIMATES = {
    task.name: task
    for tasks in catalog.lessons().values()
    for task in tasks
    if isinstance(task, Estimate)
}
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def numbers_in(question):
    """The numbers that a reader meets, in order. Those of fp16 and L2 are among them."""
    found = re.findall(rf"\d+(?:,\d{{3}})*(?:\.\d+)?|\b(?:{'|'.join(WORDS)})\b", question.lower())
    return [WORDS.index(n) + 1 if n in WORDS else float(n.replace(",", "")) for n in found]


def blocks_that_fit(n):
    rows, columns, depth, stages, warps, registers = n[1:7]
    by_shared = 228 * 1024 // (stages * (rows + columns) * depth * 2)
    return min(64 // warps, 65536 // (warps * 32 * registers), by_shared)


def softmax_sum(n):
    top, total, *tile = n
    return sum(math.exp(x - max(tile)) for x in [top + math.log(total), *tile])


# Each answer, worked out afresh from the numbers in the question's text.
BY_READING = {
    "add_time": lambda n: 3 * n[4] * n[2] * 1e6 / (n[5] * 1e9) * 1e6,
    "waves": lambda n: math.ceil(n[0] * 1e6 / n[1] / (n[3] * n[4] / n[2])),
    "fits_in_l2": lambda n: math.floor((n[6] * 2**20 / n[4] - n[0] * n[1]) / (2 * n[2])),
    "chase_time": lambda n: n[1] * (n[2] * n[5] + (n[3] - n[2]) * n[6]) / n[3] / n[7],
    "littles_law": lambda n: min(n[0] * n[3] * 32 * n[4] * n[5] / n[1], n[2]),
    "best_time": lambda n: max(
        2 * n[3] * n[4] * n[6] / n[1] / 1e6, 2 * (2 * n[3] * n[4] + n[5] * n[6]) / n[2] / 1e3
    ),
    "crossover": lambda n: 2 * n[1] * 1e12 / (n[2] * 1e9),
    "count_sectors": lambda n: len({n[0] * (n[2] + n[3] * i) // 32 for i in range(32)}),
    "count_passes": lambda n: math.gcd(int(n[1]), 32),
    "rescale": softmax_sum,
    "matmul_loads": lambda n: 2 * n[2] ** 3 * (1 / n[4] + 1 / n[5]) / 2**20,
    "blocks_an_sm": blocks_that_fit,
    "attention_loads": lambda n: 2 * n[1] * n[2] * (1 + 2 * n[1] / n[4]) / 2**20,
    "kept_weights": lambda n: n[0] * n[1] * n[2] * n[3] ** 2 * 2 / 2**30,
    "atomic_bytes": lambda n: n[1] / n[3] * n[1] * n[2] * 4 / 2**20,
    "cache_size": lambda n: n[0] * n[2] * n[3] * n[5] * n[6] * 4 / 2**30,
    "tokens_a_second": lambda n: n[2] / ((n[1] + n[2] * n[3]) / n[0]),
    "state_tokens": lambda n: (n[1] + 1) * n[2] / (2 * n[3]),
    "chunk_intensity": lambda n: (n[2] + n[3]) / 2,
    "adam_bytes": lambda n: n[0] * 16e9 / 2**30,
    "activation_bytes": lambda n: n[4] * n[5] * n[6] * (16 * n[1] + n[2] * n[6]) * 4 / 2**30,
    "attention_takes_over": lambda n: 24 * n[1] ** 2 / (4 * n[1]),
    "kernel_energy": lambda n: n[0] * n[5] + n[1] * n[3] + n[2] * n[4],
    "edp_of_a_chain": lambda n: (n[1] + n[3]) * (n[2] + n[4]),
    "fused_edp": lambda n: (2 * n[0] / 2) ** 2,
    "amdahl": lambda n: 100 / (100 - n[0] + n[0] / n[1]),
    "narrow_head": lambda n: 100 / (1 + n[6] / (4 * n[2] * n[3] * n[5] / n[4])),
    "consumer_registers": lambda n: max(
        r for r in range(0, 256, 8) if 128 * (n[2] + n[3] * r) <= n[0]
    ),
    "last_round": lambda n: 100 * n[0] / n[1] / math.ceil(n[0] / n[1]),
    "largest_batch": lambda n: n[1] + (n[4] - n[0]) * (n[3] - n[1]) / (n[2] - n[0]),
    "optimizer_energy": lambda n: n[2] * n[3] / (n[0] * n[1]),
    "packed_size": lambda n: n[0] * (n[1] + 16 / n[2]) / 8,
    "full_gain": lambda n: (n[2] / 8 / (n[1] * 1e9)) / (2 / (n[0] * 1e12)),
    "page_waste": lambda n: 100 * (w := sum(-x % n[0] for x in n[1:])) / (w + sum(n[1:])),
}


@pytest.mark.parametrize("name", BY_READING)
def test_every_question_holds_the_numbers_that_give_its_answer(name):
    for task in [ESTIMATES[name], *ESTIMATES[name].variants()]:
        worked_out = BY_READING[name](numbers_in(task.question))
        assert task.value == pytest.approx(worked_out, rel=1e-9), task.question


@pytest.mark.parametrize(
    "name, words, value",
    [
        ("intensity", ["`a * x + y`", "fp32"], 2 / 12),
        ("intensity", ["`(a * x + y) * x + z`", "fp16"], 4 / 8),
        ("intensity", ["`((a * x + y) * x + z) * x + w`", "fp64"], 6 / 40),
        ("fusion_gain", ["`(x * scale + y.sigmoid()).relu()`"], (2 + 2 + 3 + 2) / 3),
        ("fusion_gain", ["`(x.exp() * scale + y).relu().sqrt()`"], (2 + 2 + 3 + 2 + 2) / 3),
    ],
)
def test_a_question_about_a_formula_counts_its_operators(name, words, value):
    (task,) = (t for t in ESTIMATES[name].variants() if all(w in t.question for w in words))
    assert task.value == pytest.approx(value)


@pytest.mark.parametrize("name", ESTIMATES)
def test_every_variant_fails_a_copied_answer_and_names_each_slip(name):
    lesson = ESTIMATES[name]
    copies = [lesson.value * (1 + side * lesson.within) for side in (-1, 0, 1)]
    for task in lesson.variants():
        assert (task.name, task.terms) == (name, lesson.terms) and task.question != lesson.question
        assert task.grade(task.value, 0).passed and task.value > 0
        assert task.within or task.value == round(task.value)
        assert not any(task.grade(copy, 0).passed for copy in copies)
        assert len(task.slips) >= len(lesson.slips)
        for result, (cause, advice) in task.slips.items():
            verdict = task.grade(result, 0)
            assert not verdict.passed and verdict.cause == cause and advice in verdict.message


@pytest.mark.parametrize("name", ESTIMATES)
def test_seeds_reach_a_dozen_variants_and_nothing_else(name):
    lesson = ESTIMATES[name]
    reached = {lesson.varied(seed).question for seed in [*range(200), 2**63 - 1]}
    assert len(reached) >= 12 and reached <= {task.question for task in lesson.variants()}
    assert lesson.varied(1).varied(2) == lesson.varied(2)


def test_a_seed_gives_the_same_question_in_every_run():
    # A teacher hands out the questions one day, and grades the answers on another.
    assert [ESTIMATES["add_time"].varied(seed).value for seed in (0, 1, 2026)] == [400, 1000, 360]


def test_the_lessons_answer_to_other_numbers_is_called_that():
    lesson = ESTIMATES["adam_bytes"]
    assert lesson.varied(1).grade(lesson.value, 0).cause == "lesson's numbers used"


def test_numbers_that_would_mislead_are_left_out():
    @estimate("", within=0, n=(6, 0, 4, 5, 6, 8, 10))
    def half(n):
        return Worked(f"Halve {n}.", n / 2, [(n - 2, "subtracted", ""), (8, "guessed", "")])

    # 0 is fair. With 4 a slip is right, 5 is odd, 6 is the lesson's, and with 10 two slips agree.
    assert [task.question for task in half.variants()] == ["Halve 0.", "Halve 8."]


def test_an_estimate_with_fixed_numbers_says_that_it_cannot_vary():
    with pytest.raises(ValueError, match="fixed has no other numbers"):
        Estimate("fixed", 1, "", {}).varied(1)
