"""Every number that any model takes, in NumPy's and PyTorch's types, and as it must not be."""

import dataclasses
import inspect
import math
import typing

import numpy as np
import pytest
import torch

from tutorlib import models
from tutorlib.measure.reading import Reading

H100, ROOF, LARGE = models.gpu("H100"), models.roofline("H100"), 65_536
TILE = {"block_m": 64, "block_n": 64, "itemsize": 2}
BLOCKS = {"width": LARGE, "heads": 8, "depth": 2, "length": LARGE, "batch": 4, "vocabulary": 9}
STEP = models.decode_step("Llama 2 7B", "H100", batch=1, context=8)


def fields_of(instance):
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


# Sound arguments for whatever takes a number. Most are large enough to overflow 32 bits.
CALLS = {
    "GPU": fields_of(H100),
    "Hardware": fields_of(models.KPU_T256) | {"most_watts": 30},
    "Hardware.idling_at": {"self": models.KPU_T256, "watts": 5},
    "Decoder": fields_of(models.DECODERS["Llama 3.1 70B"]),
    "DecodeStep": fields_of(STEP),
    "Occupancy": fields_of(models.occupancy(H100, warps=4, registers=32)),
    "Roofline": {"peak": 2**30, "bandwidth": LARGE},
    "Roofline.rate": {"self": models.Roofline(2**40, LARGE), "intensity": LARGE},
    "Roofline.time": {"self": ROOF, "flops": 2**30, "nbytes": LARGE},
    "Traffic": {"loaded": 2**30, "stored": 2**30},
    "Transformer": BLOCKS,
    "attention_backward_traffic": {
        "n": LARGE,
        "head_dim": 128,
        "block": 64,
        "atomics": True,
        "heads": 8,
        "itemsize": 2,
    },
    "attention_traffic": {"queries": LARGE, "keys": LARGE, "head_dim": 128, "heads": 8, **TILE},
    "decode_step": {"model": "Llama 2 7B", "gpu": H100, "batch": 100, "context": LARGE},
    "matmul_traffic": {"m": LARGE, "n": LARGE, "k": LARGE, **TILE},
    "occupancy": {
        "gpu": "B200",
        "warps": 8,
        "registers": 127,
        "shared": 32_000,
        "tensor_columns": 64,
    },
    "sectors": {"addresses": range(0, 512, 16), "width": 16},
    "softmax_traffic": {"rows": LARGE, "cols": LARGE, "itemsize": 2, "reads": 2},
    "timeline": {
        "softmax": 100,
        "loads": 100,
        "head_dim": 64,
        "groups": 2,
        "steps": 3,
        "jobs": 2,
        "start": 9,
    },
    "wavefronts": {"addresses": range(0, 512, 16), "width": 16},
}
UNLIMITED = {
    "Hardware": ["peak", "bandwidth", "most_watts", "on_chip", "memory"],
    "Roofline": ["peak", "bandwidth"],
    "Roofline.rate": ["intensity"],
}


def public_callables():
    for name in models.__all__:
        if callable(thing := getattr(models, name)):
            yield name, thing
        if inspect.isclass(thing):
            methods = inspect.getmembers(thing, inspect.isroutine)
            yield from ((f"{name}.{key}", fn) for key, fn in methods if key[0] != "_")


def kinds_of(annotation):
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = annotation.__origin__
    is_union = isinstance(annotation, type(int | None))
    return typing.get_args(annotation) if is_union else (annotation,)


PUBLIC = dict(public_callables())
NUMBERS = {  # whether each is a count
    (name, argument): int in kinds
    for name, fn in PUBLIC.items()
    for argument, parameter in inspect.signature(fn).parameters.items()
    if {int, float, parameter.empty} & {*(kinds := kinds_of(parameter.annotation))}
    and argument != "self"
}
each_number = pytest.mark.parametrize("name, argument", NUMBERS)


def call(name, argument, value):
    return PUBLIC[name](**CALLS[name] | {argument: value})


def test_whatever_takes_a_number_is_tried():
    assert {name for name, _ in NUMBERS} == set(CALLS)


@each_number
def test_any_type_of_number_gives_what_pythons_gives(name, argument):
    value = CALLS[name][argument]
    others = [np.float64(value), np.array(value), torch.tensor(value, dtype=torch.float64)]
    if isinstance(value, int):
        widths = np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64
        others = [kind(value) for kind in widths if value <= np.iinfo(kind).max]
        others += [torch.as_tensor(others[0].astype(np.int64)), np.array(others[0])]
    if NUMBERS[name, argument]:
        others += [float(value), np.float64(value)]
    for other in others:  # the text shows a number's type, as well as its value
        assert repr(call(name, argument, other)) == repr(call(name, argument, value))


@each_number
def test_what_is_no_size_is_refused_by_name(name, argument):
    wrong = [-1, np.int32(-1024), -math.inf, True, np.True_, torch.tensor(True), "8", 8j, [8, 8]]
    if name != "Hardware.idling_at":  # where NaN means that there was no meter
        wrong += [math.nan, torch.tensor(math.nan)]
    if argument not in UNLIMITED.get(name, []):
        wrong.append(math.inf)
    if NUMBERS[name, argument]:
        wrong.append(8.5)
    for value in wrong:
        with pytest.raises((TypeError, ValueError), match=rf"^{argument} "):
            call(name, argument, value)


def test_32_bit_sizes_give_results_beyond_32_bits():
    n = np.int32(LARGE)
    assert models.softmax_traffic(n, n).total == 2**34
    assert models.matmul_traffic(n, n, n, block_m=64, block_n=64).loaded == 2**44
    assert models.decode_step("Llama 2 7B", "H100", batch=1, context=n).cache == 2**35
    assert models.Transformer(**BLOCKS | {"width": n}).flops()["projections"] == 2**54
    assert models.Traffic(np.int32(2**30), np.int32(2**30)).total == 2**31


def test_numbers_inside_an_argument_are_checked_too():
    machine = dataclasses.replace(models.KPU_T256, peak={"fp32": np.int32(2**30)})
    assert machine.rate("fp16") * 4 == 2**32
    with pytest.raises(ValueError, match="peak must be at least 1, got nan"):
        dataclasses.replace(machine, peak={"fp32": 1e12, "fp16": math.nan})
    assert dataclasses.replace(H100, capability=[np.int8(9), 0]) == H100
    for capability in (9, "90", (9, -1), (9, 0, 0)):
        with pytest.raises((TypeError, ValueError), match="capability"):
            dataclasses.replace(H100, capability=capability)
    assert (
        models.sectors(np.arange(32, dtype=np.int8) * 4)
        == models.sectors(torch.arange(32) * 4)
        == 4
    )
    for addresses in ([False, 4], torch.zeros(4, dtype=torch.bool), [math.nan], "048", 4):
        with pytest.raises(TypeError, match="addresses"):
            models.wavefronts(addresses)


def test_nothing_and_no_limit_are_sizes_where_they_mean_something():
    assert models.softmax_traffic(0, 1e6).total == 0 and ROOF.time(0, 0) == ROOF.rate(0) == 0
    assert ROOF.rate(math.inf) == ROOF.peak
    assert models.Roofline(math.inf, 10).time(1e30, 50) == 5


def test_a_timing_that_is_not_recorded_passes_through_a_roofline():
    absent, timed = Reading.absent(), Reading(100, "recorded on H100")
    for roof in (models.Roofline(1 / absent, timed), models.Roofline(timed, 1 / absent)):
        assert roof.ridge.missing and roof.time(8, 8).missing and roof.rate(8).missing
    assert ROOF.time(8, absent).missing and ROOF.rate(absent).missing
    assert models.Roofline(timed, 10).time(900, 50).source == "recorded on H100"


def test_a_wrong_call_is_still_pythons_to_explain():
    with pytest.raises(TypeError, match="softmax_traffic.. takes 2 positional arguments but 7"):
        models.softmax_traffic(*[8] * 7)
