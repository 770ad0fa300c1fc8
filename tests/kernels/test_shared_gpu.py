"""A kernel that is stopped half way, for another process's turn, must come out the same."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from support.numerics import assert_close, gradients, inputs

from tutorlib import kernels


@pytest.fixture
def busy_process():
    """The GPU must take turns with it, and so stops our kernels half way."""
    spin = "torch.cuda._sleep(10**6); torch.cuda.synchronize()"
    loop = f"import torch\n{spin}\nprint()\nwhile True: {spin}"
    with subprocess.Popen([sys.executable, "-u", "-c", loop], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield
        process.kill()


@pytest.mark.gpu
def test_turns_with_another_process_change_nothing(on_hopper, busy_process):
    for d in (64, 128):
        q, k, v = inputs("cuda", 16_384, d=d, heads=16)
        train = partial(gradients, kernels.attention, (q, k, v), q, causal=True)
        expected, linear = train(), kernels.linear_attention(q, k, v, causal=True)
        for _ in range(30):
            assert torch.equal(kernels.linear_attention(q, k, v, causal=True), linear)
            for found, wanted in zip(train(deterministic=False), expected, strict=True):
                assert_close(found, wanted.double())
