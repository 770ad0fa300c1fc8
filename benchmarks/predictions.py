"""`analyze` and `analyze_step` beside real models: `make bench-predictions`. None is in the fit."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers as hub
from training_steps import BOUND_BY_PYTHON, LLAMA_1B, STEPS, Training

import tutorlib
from tutorlib.model_cost.training import MeasuredStep

BF16, FP32 = torch.bfloat16, torch.float32
IMAGE = 3, 224, 224

# A model, and for each case its type and the shape of its input
CASES: dict[str, tuple[Callable[[], Any], list[tuple[torch.dtype, tuple[int, ...]]]]] = {
    "ResNet-50": (
        lambda: hub.ResNetModel(hub.ResNetConfig()),
        [(FP32, (1, *IMAGE)), (FP32, (64, *IMAGE)), (BF16, (16, *IMAGE)), (BF16, (256, *IMAGE))],
    ),
    "ViT-base": (
        lambda: hub.ViTModel(hub.ViTConfig()),
        [(BF16, (1, *IMAGE)), (BF16, (64, *IMAGE))],
    ),
    "BERT-base": (
        lambda: hub.BertModel(hub.BertConfig()),
        [(FP32, (8, 128)), (BF16, (1, 128)), (BF16, (32, 512))],
    ),
    "GPT-2": (
        lambda: hub.GPT2LMHeadModel(hub.GPT2Config()),
        [(BF16, (1, 128)), (BF16, (8, 1024))],
    ),
    "Llama 3.2 1B": (
        lambda: hub.LlamaForCausalLM(hub.LlamaConfig(**LLAMA_1B)),
        [(BF16, (1, 16)), (BF16, (1, 512)), (BF16, (4, 2048))],
    ),
}


def forward_passes() -> bool:
    """Whether both median errors are within 20%."""
    print(f"{'':43}{'latency, ms':>27}{'energy, J':>27}")
    print(f"{'':43}" + f"{'measured':>10}{'predicted':>10}{'error':>7}" * 2)
    errors: dict[str, list[float]] = {"latency": [], "energy": []}
    for label, (build, cases) in CASES.items():
        with torch.device("cuda"):
            model = build().eval()
        for dtype, shape in cases:
            x = torch.randn(shape, dtype=dtype) if len(shape) > 2 else torch.randint(20_000, shape)
            found = tutorlib.analyze(model.to(dtype), x.cuda(), gpu="cuda", measure=True)
            assert found.measured and not found.unknown_ops
            if found.measured.joules is None:
                sys.exit(f"Energy is unavailable: {found.measured.why_not}.")
            line = f"{label}, {str(dtype).removeprefix('torch.')}, {' × '.join(map(str, shape))}"
            pairs = {
                "latency": (1e3 * found.measured.seconds, 1e3 * found.latency_s),
                "energy": (found.measured.joules, found.energy_j),
            }
            line = line.ljust(43)
            for what, (real, predicted) in pairs.items():
                errors[what].append(abs(predicted / real - 1))
                line += f"{real:10.3g}{predicted:10.3g}{predicted / real - 1:+7.0%}"
            print(line, flush=True)
    print()
    for what, sizes in errors.items():
        print(f"{what}: median error {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")
    return max(map(statistics.median, errors.values())) <= 0.2


def training_errors(step: Training) -> list[float]:
    """Of the peak, the time and the energy."""
    with torch.device("cuda"):
        model, given = step.built()
    found = tutorlib.analyze_step(model, **given, gpu="cuda", measure=True)
    assert isinstance(real := found.measured, MeasuredStep) and real.joules
    assert not found.unknown_ops
    pairs = (
        (real.peak_bytes / 2**30, found.peak_bytes / 2**30),
        (1e3 * real.seconds, 1e3 * found.latency_s),
        (real.joules, found.energy_j),
    )
    columns = (f"{measured:10.3g}{predicted / measured - 1:+7.1%}" for measured, predicted in pairs)
    print(f"{step!s:56}", *columns, sep="", flush=True)
    return [abs(predicted / measured - 1) for measured, predicted in pairs]


def training() -> bool:
    """Whether every peak is within 5%, and the time within 25%, and 10% at the median."""
    names = "peak, GiB", "time, ms", "energy, J"
    print("\n" + " " * 56 + "".join(f"{name:>17}" for name in names))
    print(" " * 56 + f"{'measured':>10}{'error':>7}" * 3)
    errors = peaks, times, _ = [*zip(*map(training_errors, STEPS), strict=True)]
    print()
    for name, sizes in zip(names, errors, strict=True):
        print(f"{name}: median error {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")
    print("\nWhere Python is the limit:")
    small_peak, *_ = training_errors(BOUND_BY_PYTHON)
    in_time = max(times) <= 0.25 and statistics.median(times) <= 0.1
    return in_time and max(*peaks, small_peak) <= 0.05


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("The benchmarks need a GPU.")
    name = torch.cuda.get_device_name()
    print(f"{name}, torch {torch.__version__}, transformers {hub.__version__}\n")
    near_enough = [forward_passes(), training()]
    return int("H100" in name and not all(near_enough))


if __name__ == "__main__":
    sys.exit(main())
