"""What `make test-as` puts in force. Were it not, those runs would pass as the real card's."""

import os
import subprocess
import sys

import pytest
import torch
from support.lessons import ROOT
from support.numerics import inputs

from tutorlib import kernels, models
from tutorlib.kernels.tiled_matmul import matmul_kernel
from tutorlib.measure import journal
from tutorlib.measure.device import current_gpu


@pytest.fixture
def card():
    if journal.IMITATED not in os.environ:
        pytest.skip("needs make test-as")
    return models.gpu(os.environ[journal.IMITATED])


@pytest.mark.gpu
def test_the_code_is_the_imitated_cards(card):
    a = inputs("cuda", 256, d=256)[0][0, 0]
    kernels.matmul(a, a)
    compiled = matmul_kernel.device_caches[torch.cuda.current_device()][0].values()
    assert compiled and current_gpu() == card
    for ptx in (kernel.asm["ptx"] for kernel in compiled):
        assert "wgmma" not in ptx and "cp.async.bulk" not in ptx
    assert any("mma.sync" in kernel.asm["ptx"] for kernel in compiled) == (card.name != "T4")


@pytest.mark.gpu
def test_so_is_the_memory(card):
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(card.memory + 2**30, dtype=torch.int8, device="cuda")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_reaches_a_new_process():
    program = (
        "import triton, tutorlib.measure.device as device\n"
        "print(triton.knobs.runtime.override_arch, device.describe(None).name,"
        " triton.compiler.compiler.max_shared_mem(0))"
    )
    settings = {journal.IMITATED: "T4", "PYTHONPATH": str(ROOT / "tools/imitation")}
    said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings)
    assert said.split() == [b"sm75", b"T4", b"65536"]
