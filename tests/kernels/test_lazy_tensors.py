"""Tensors whose memory is not their value."""

import shutil

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import tutorlib
from tutorlib import kernels
from tutorlib.diagnosis.copies import copies
from tutorlib.runtime.c_cells import CFunction, c_compiler
from tutorlib.runtime.nvrtc import has_nvrtc

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")

HEAD, ROWS = (1, 1, 5, 16), (4, 8)
SHAPES = {
    "add_layer_norm": {"x": ROWS, "residual": ROWS, "weight": (8,), "bias": (8,)},
    "attention": {"q": HEAD, "k": HEAD, "v": HEAD},
    "decode_attention": {"q": (1, 1, 1, 16), "k": HEAD, "v": HEAD},
    "linear_attention": {"q": HEAD, "k": HEAD, "v": HEAD},
    "matmul": {"a": ROWS, "b": (8, 3)},
    "quantize": {"weight": (4, 16)},
    "quantized_matmul": {"x": (4, 16)},
    "softmax": {"x": ROWS},
    "transpose": {"x": ROWS},
}
PACKED = kernels.quantize(torch.linspace(-1, 1, 48).view(3, 16), group=16)
KERNELS = {name: getattr(kernels, name) for name in kernels.__all__} | {
    "quantize": lambda weight: kernels.quantize(weight, group=16).dequantize(),
    "quantized_matmul": lambda x: kernels.quantized_matmul(x, PACKED.to(x.device)),
}
ARGUMENTS = [(name, argument) for name in kernels.__all__ for argument in SHAPES[name]]
TRAINABLE = ["attention", "softmax"]
WITHOUT_MEMORY = {
    "zeros": lambda fn, x: fn(torch._efficientzerotensor(x.shape)),
    "wrapper": lambda fn, x: fn(TwoTensor(x, x)),
    "view of a wrapper": lambda fn, x: fn(TwoTensor(*[torch.stack([x, x])] * 2)[1]),
    "fake": lambda fn, x: fn(FakeTensorMode().from_tensor(x)),
    "vmap": lambda fn, x: torch.vmap(fn)(x[None]),
    "functionalize": lambda fn, x: torch.func.functionalize(fn)(x),
}


def inputs_of(name, device="cpu"):
    return {argument: torch.randn(shape, device=device) for argument, shape in SHAPES[name].items()}


def lazy(x):
    """The values of `x`, over memory that holds their negatives."""
    marked = torch.complex(x, -x).conj().imag
    assert marked.is_neg()
    return marked


def gradients(kernel, given, dout):
    leaves = [x.detach().requires_grad_() for x in given.values()]
    return torch.autograd.grad(kernel(*leaves), leaves, dout)


@pytest.mark.parametrize("name, argument", ARGUMENTS)
def test_a_lazily_negated_input_keeps_its_sign(device, name, argument):
    kernel, given = KERNELS[name], inputs_of(name, device)
    found = kernel(**given | {argument: lazy(given[argument])})
    torch.testing.assert_close(found, kernel(**given))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sorted(set(KERNELS) - {"matmul", "quantize", "transpose"}))
def test_compiled_code_keeps_the_sign_of_lazily_negated_inputs(device, name, backend):
    if (device, backend) == ("cpu", "inductor") and not shutil.which("g++"):
        pytest.skip("Inductor needs a C++ compiler")
    torch.compiler.reset()
    kernel, given = KERNELS[name], inputs_of(name, device)
    compiled = torch.compile(kernel, fullgraph=True, backend=backend)
    with torch.compiler.config.patch(force_disable_caches=True):  # they miss an operator's changes
        found = compiled(*map(lazy, given.values()))
    torch.testing.assert_close(found, kernel(**given))


@pytest.mark.parametrize("compile_it", [False, True])
@pytest.mark.parametrize("name", TRAINABLE)
def test_a_backward_pass_keeps_the_signs_of_inputs_and_gradient(device, name, compile_it):
    torch.compiler.reset()
    kernel, given = KERNELS[name], inputs_of(name, device)
    run = torch.compile(kernel, fullgraph=True, backend="aot_eager") if compile_it else kernel
    dout = torch.randn_like(kernel(**given))
    expected = gradients(kernel, given, dout)
    torch.testing.assert_close(gradients(run, given, lazy(dout)), expected)
    marked = {argument: lazy(x) for argument, x in given.items()}
    torch.testing.assert_close(gradients(run, marked, dout), expected)


@pytest.mark.parametrize("name", TRAINABLE)
def test_a_gradient_of_zeros_that_has_no_memory_gives_zeros(name):
    given = inputs_of(name)
    zeros = torch._efficientzerotensor(next(iter(given.values())).shape)
    assert not any(x.any() for x in gradients(getattr(kernels, name), given, zeros))


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
@pytest.mark.parametrize("name, argument", ARGUMENTS)
def test_a_tensor_without_memory_is_refused_by_name(name, argument, kind):
    kernel, given = KERNELS[name], inputs_of(name)
    with pytest.raises(TypeError, match=f"^{argument} has no memory"):
        WITHOUT_MEMORY[kind](lambda x: kernel(**given | {argument: x}), given[argument])


def test_a_subclass_works_if_it_has_memory_or_pytorch_unwraps_it():
    class Labelled(torch.Tensor):
        pass

    x = torch.randn(ROWS)
    assert torch.equal(kernels.transpose(x.as_subclass(Labelled)), x.T)
    both = kernels.softmax(TwoTensor(x, -x).requires_grad_())
    torch.testing.assert_close((both.a, both.b), (x.softmax(1), (-x).softmax(1)))


@pytest.fixture(params=["C", "CUDA"])
def native(request):
    source = "void clear(void *x) { *(float *)x = 0; }"
    if request.param == "C" and c_compiler():
        return CFunction(source)
    if request.param == "CUDA" and has_nvrtc():
        return tutorlib.CudaKernel(f"__global__ {source}")[1, 1]
    pytest.skip(f"needs a compiler of {request.param}")


def test_c_and_cuda_refuse_what_they_would_misread(native):
    x = torch.ones(4)
    with pytest.raises(ValueError, match=r"Pass x.resolve_neg\(\)"):
        native(lazy(x))
    with pytest.raises(ValueError, match=r"Pass x.resolve_conj\(\)"):
        native(torch.complex(x, x).conj())
    for call in WITHOUT_MEMORY.values():
        with pytest.raises(TypeError, match="x has no memory"):
            call(native, x)
    native(x)
    assert x.tolist() == [0, 1, 1, 1]


def test_copies_of_inputs_keep_their_signs_and_their_marks():
    z = torch.randn(4, dtype=torch.complex64)
    given = [z, z.conj(), z.conj().imag]
    made = copies(given)
    torch.testing.assert_close(made, given)
    assert made[1].is_conj() and made[2].is_neg() and made[0].data_ptr() == made[1].data_ptr()
    with pytest.raises(TypeError, match="An input has no memory"):
        copies([TwoTensor(z, z)])
