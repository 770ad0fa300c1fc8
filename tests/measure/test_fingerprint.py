import importlib.util
import itertools
from functools import partial

import pytest
import torch

from tutorlib import CudaKernel, kernels
from tutorlib.measure.fingerprint import signature
from tutorlib.runtime.source import bare, without_hints
from tutorlib.runtime.whereabouts import is_installed

pytestmark = pytest.mark.any_triton

CELL = '''
import torch
import triton
import triton.language as tl

BLOCK = 16


@triton.jit
def helper(x):
    return 2 * x


@triton.jit
def kernel(x_ptr, BLOCK: tl.constexpr):
    """Doubles."""
    offs = tl.arange(0, BLOCK)  # mine
    tl.store(x_ptr + offs, helper(tl.load(x_ptr + offs)))


def launch(x, warps=4):
    kernel[(1,)](x, BLOCK=BLOCK, num_warps=warps)
    return f"{x.shape} # not a comment"


def unrelated():
    return 1
'''
NUMBERS = itertools.count()


@pytest.fixture
def fingerprint(tmp_path):
    def of(source):
        path = tmp_path / f"cell{next(NUMBERS)}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return signature(partial(module.launch, torch.empty(16))).fingerprint

    return of


@pytest.mark.parametrize(
    "old, new",
    [
        ("# mine", "# yours"),
        ('"""Doubles."""', ""),
        ("return 1", "return 2"),
        ("BLOCK = 16", "\n\nBLOCK = 16"),
        ("helper(x):", "helper(x: tl.tensor) -> 'tl.tensor':"),
        ("launch(x, warps=4):", "launch(\n    x: torch.Tensor,\n    warps: int = 4,\n) -> str:"),
        ("offs =", "offs: tl.tensor ="),
    ],
)
def test_comments_annotations_and_unrelated_code_do_not_count(fingerprint, old, new):
    assert old in CELL and fingerprint(CELL) == fingerprint(CELL.replace(old, new))


@pytest.mark.parametrize(
    "old, new",
    [
        ("2 * x", "x + x"),
        ("= 16", "= 32"),
        ("warps=4", "warps=8"),
        ("(1,)", "(2,)"),
        ("not a", "no"),
        ("BLOCK: tl.constexpr", "BLOCK"),
        ("helper(x):", "helper(x: tl.int64):"),
    ],
)
def test_kernel_helper_constant_and_launcher_all_count(fingerprint, old, new):
    assert fingerprint(CELL) != fingerprint(CELL.replace(old, new))


def test_the_text_that_is_hashed():
    source = 'def f(x):  # a\n    """One.\n\n    Two."""\n\n    return f"{x!r:>{3}}"  \n'
    assert bare(source) == 'def f(x):\n    return f"{x!r:>{3}}"'


@pytest.mark.parametrize(
    "source, plain",
    [
        (
            "def f(a: 'x:y' = (1), /, *b: int, **c: {1: 2}) -> (int): pass",
            "def f(a=1, /, *b, **c): pass",
        ),
        (
            "def f(é: str):\n    def g() -> Tile:\n        ü: int = 1",
            "def f(é):\n    def g():\n        ü = 1",
        ),
        (
            "def f():\n    x: list[int]\n    N: tl.constexpr = 2",
            "def f():\n    N: tl.constexpr = 2",
        ),
    ],
)
def test_annotations_are_cut_wherever_they_stand(source, plain):
    assert without_hints(source) == plain


def test_an_annotation_inside_a_function_brings_in_no_name(fingerprint):
    source = "import torch\ndef launch(x):\n    def inner(yHINT): return y\n    return inner(x)"
    hinted, plain = (source.replace("HINT", hint) for hint in (": torch.Tensor", ""))
    assert fingerprint(hinted) == fingerprint(plain)


def test_layout_counts_and_device_does_not():
    def call(x):
        return signature(partial(kernels.softmax, x, causal=True)).call

    x = torch.empty(4, 4)
    assert call(x) == call(x.to("meta")) == "softmax(float32[4, 4], causal=True)"
    assert len({call(x), call(x.T), call(x.half()), call(torch.empty(5, 4)[1:])}) == 4


def test_a_library_kernel_is_followed_through_its_module(monkeypatch):
    def through(x):
        return kernels.softmax(x)

    before = signature(through)
    monkeypatch.setattr(kernels.fused_softmax, "WIDEST_RESIDENT_ROW", 64)
    assert before.uses_triton and signature(through).fingerprint != before.fingerprint


@pytest.mark.parametrize("kernel", [kernels.attention, kernels.linear_attention])
@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("which divides in", "it divides in", False),
        ("import torch", "import torch\nUNUSED = 3\ndef unused(): return 1", False),
        ("n: gl.tensor", "n", False),
        ("count=ARRIVALS", "count=2", True),
        ("= gl.constexpr(", "= gl.constexpr(2 * ", True),
    ],
)
def test_a_fast_path_counts_by_what_its_launcher_reaches(monkeypatch, kernel, old, new, counts):
    path = kernels.hopper.FastPath
    before, sources = signature(kernel), path.sources
    assert old in "".join(sources(kernels.hopper.LINEAR))
    monkeypatch.setattr(path, "sources", lambda self: [t.replace(old, new) for t in sources(self)])
    assert (signature(kernel) != before) == counts


def test_a_fast_path_counts_what_it_takes_from_other_files(monkeypatch):
    before = signature(kernels.hopper.ATTENTION)
    monkeypatch.setattr(kernels.hopper, "CONSUMER_ROWS", 32)
    assert signature(kernels.hopper.ATTENTION) != before


WIRED = """
import torch

def forward(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

def backward(ctx, grad):
    return 3 * grad

class Function(torch.autograd.Function):
    forward, backward = staticmethod(forward), staticmethod(backward)

operator = torch.library.custom_op("fingerprinted::double", forward, mutates_args=())
operator.register_autograd(backward)

def launch(x):
    return CALL(x)
"""


@pytest.mark.parametrize("call", ["Function.apply", "operator"])
def test_both_passes_of_an_operator_count(fingerprint, call):
    source = WIRED.replace("CALL", call)
    variants = source, source.replace("2 *", "4 *"), source.replace("3 *", "4 *")
    assert len(set(map(fingerprint, variants))) == 3


def test_a_module_counts_by_its_sizes_and_the_code_of_its_parts(fingerprint):
    source = """
import torch

class Twice(torch.nn.Module):
    def forward(self, x):
        return 2 * x

launch = torch.nn.Sequential(torch.nn.Linear(16, 8), Twice())
"""
    variants = source, source.replace("2 *", "3 *"), source.replace("8)", "4)"), source + "# end"
    assert len(set(map(fingerprint, variants))) == 3


MODEL = """
import torch
from torch import nn

def act(x):
    return x.relu()

class Base(nn.Module):
    SCALE = 2
    def scaled(self, x):
        return self.SCALE * x

class Model(Base):
    def __init__(self, heads=4):
        super().__init__()
        self.heads, self.act, self.conv = heads, act, nn.Conv2d(4, 4, 3, stride=1)
        self.owners, self.cache = [self], None

launch = Model().eval()
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("heads=4", "heads=8"),
        ("relu", "exp"),
        ("SCALE = 2", "SCALE = 3"),
        ("SCALE * x", "SCALE + x"),
        ("stride=1", "stride=2"),
        (".eval()", ""),
        (".eval()", ".eval().half()"),
    ],
)
def test_a_modules_settings_and_functions_count_though_it_prints_none(fingerprint, old, new):
    assert fingerprint(MODEL) != fingerprint(MODEL.replace(old, new))


def test_a_filled_cache_does_not_count(fingerprint):
    assert fingerprint(MODEL) == fingerprint(MODEL + "launch.cache = torch.ones(3)")


def test_a_layer_that_a_later_pytorch_prints_or_builds_differently_is_the_same(monkeypatch):
    before, build = signature(torch.nn.BatchNorm2d(8)), torch.nn.BatchNorm2d.__init__

    def with_a_new_option(self, num_features, *, fused=False):
        build(self, num_features)
        self.fused = fused

    monkeypatch.setattr(torch.nn.BatchNorm2d, "__init__", with_a_new_option)
    monkeypatch.setattr(torch.nn.BatchNorm2d, "extra_repr", lambda self: "8, fused=False")
    assert signature(torch.nn.BatchNorm2d(8)) == before
    assert signature(torch.nn.BatchNorm2d(8, fused=True)) != before


def test_a_package_beside_its_dist_info_is_installed_wherever_that_is(tmp_path):
    (tmp_path / "target/thing-1.0.dist-info").mkdir(parents=True)
    assert is_installed("thing.part", str(tmp_path / "target/thing/part.py"))
    assert not is_installed("thing.part", str(tmp_path / "mine/thing/part.py"))


def test_cuda_source_and_defines_count():
    def of(body, **defines):
        kernel = CudaKernel(f'extern "C" __global__ void f(float* x) {{ {body}\n}}', **defines)
        return signature(lambda x: kernel[1, 1](x)).fingerprint

    assert of("*x = N;", N=1) == of("*x = N;  // one", N=1)
    assert len({of("*x = N;", N=1), of("*x = N;", N=2), of("*x = -N;", N=1)}) == 3
