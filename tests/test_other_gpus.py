"""Every kernel that a lesson runs compiles and fits on six generations of GPU. None is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from lesson_kernels import GPUS

from tutorlib.course import runner

# Lesson 14 has no kernels of its own, and on other GPUs lesson 16 replays.
LESSONS = runner.lessons(Path(__file__).parents[1] / "notebooks")
WITH_KERNELS = [path for path in LESSONS if path.stem[:2] not in ("14", "16")]


def test_the_generations():
    assert [gpu.capability for gpu in GPUS] == [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (12, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.stem)
def test_a_lessons_kernels_compile_and_fit(path):
    command = [sys.executable, Path(__file__).with_name("lesson_kernels.py"), path]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=hidden, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    rows = json.loads(done.stdout.splitlines()[-1])
    assert {gpu for _, gpu, _, _ in rows} == {gpu.name for gpu in GPUS}
    assert [row for row in rows if row[2] > row[3]] == []
