"""Weights as integers of 4 or 8 bits, with a scale for each group: packing and unpacking.

A row is packed into 32-bit words, in the order in which the tensor cores want it. They take 16
weights at a time, in pairs that fill a register, and a thread has the same pairs of every 16. So
eight words take 16 weights, a pair each, and the next 16 go into the next bits of both halves.
A thread then makes each of its registers from a word of its own, by a shift and a mask.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tutorlib.kernels import checks
from tutorlib.models.units import round_up

_SLAB = 2**25  # weights that are rounded at a time, since that takes some 20 bytes for each


class PackedWeight(NamedTuple):
    """What `quantize` returns. `words` is (out, words a row), and `scales` is (out, groups)."""

    words: torch.Tensor
    scales: torch.Tensor
    bits: int
    group: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.scales.shape[0], self.scales.shape[1] * self.group

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + self.scales.nbytes

    def to(self, device: torch.device | str) -> "PackedWeight":
        return self._replace(words=self.words.to(device), scales=self.scales.to(device))

    def dequantize(self) -> torch.Tensor:
        """Each integer times its group's scale, in the dtype of the weight that was quantized."""
        integers = _unpacked(self.words, self.bits)[:, : self.shape[1]].to(self.scales.dtype)
        groups = integers.reshape(*self.scales.shape, self.group)
        return (groups * self.scales[:, :, None]).flatten(1)

    def __repr__(self) -> str:
        settings = f"bits={self.bits}, group={self.group}, dtype={self.scales.dtype}"
        return f"PackedWeight(shape={self.shape}, {settings}, device={self.scales.device})"


def quantize(weight: torch.Tensor, bits: int = 4, group: int = 128) -> PackedWeight:
    """Round `weight`, which is (out, in), to `bits` bits. `group` neighbours share a scale."""
    weight = checks.weight_to_quantize(weight, bits, group)
    bits, group = int(bits), int(group)
    slabs = weight.split(max(_SLAB // max(weight.shape[1], 1), 1))
    rounded = [_rounded(slab, bits, group) for slab in slabs]
    words, scales = map(torch.cat, zip(*rounded, strict=True))
    # A program reads one group's scales for many rows, so those are made an aligned run.
    by_group = scales.new_empty(scales.shape[1], round_up(len(scales), 16))[:, : len(scales)]
    return PackedWeight(words, by_group.T.copy_(scales), bits, group)


def _rounded(rows: torch.Tensor, bits: int, group: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The words and the scales of some rows."""
    top = 2 ** (bits - 1) - 1
    groups = rows.reshape(len(rows), rows.shape[1] // group, group)
    scales = _scales(groups.abs().amax(2), top)
    steps = (groups / scales.float()[:, :, None]).nan_to_num(0.0)  # a group of zeros gives 0 / 0
    return _packed(steps.round().clamp(-top, top).flatten(1).to(torch.int32), bits), scales


def _scales(largest: torch.Tensor, top: int) -> torch.Tensor:
    """`largest / top`, rounded up so that no weight is cut off, unless `top` would overflow."""
    scales = (largest.double() / top).to(largest.dtype)
    above = scales.nextafter(torch.full_like(scales, torch.inf))
    scales = torch.where(scales.double() * top < largest, above, scales)
    return torch.where((scales * top).isinf(), scales.nextafter(torch.zeros_like(scales)), scales)


def _shifts(bits: int, device: torch.device) -> torch.Tensor:
    """Where the weights of eight words lie, as (which 16, which word, which half)."""
    places = torch.arange(0, 32, bits, dtype=torch.int32, device=device)
    return places.view(2, 1, -1).permute(2, 1, 0)


def _packed(integers: torch.Tensor, bits: int) -> torch.Tensor:
    padded = torch.nn.functional.pad(integers, (0, -integers.shape[1] % (8 * 32 // bits)))
    fields = padded.unflatten(1, (-1, 16 // bits, 8, 2)) & (2**bits - 1)
    return (fields << _shifts(bits, integers.device)).sum((2, 4), dtype=torch.int32).flatten(1)


def _unpacked(words: torch.Tensor, bits: int) -> torch.Tensor:
    at_the_top = words.unflatten(1, (-1, 1, 8, 1)) << (32 - bits - _shifts(bits, words.device))
    return (at_the_top >> (32 - bits)).flatten(1)  # shifting down spreads the sign


@triton.jit
def in_fraction(
    pairs: tl.tensor, MASK: tl.constexpr, CONSTANT: tl.constexpr, dtype: tl.constexpr
) -> tl.tensor:
    """Two 16-bit floats from each word: the bits under MASK, laid over those of CONSTANT."""
    BOTH_HALVES: tl.constexpr = 0x10001
    both = (pairs & MASK * BOTH_HALVES) ^ CONSTANT * BOTH_HALVES
    return tl.join(both.to(tl.int16), (both >> 16).to(tl.int16)).to(dtype, bitcast=True)


@triton.jit
def to_floats(pairs: tl.tensor, BITS: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    """The signed integers in the low bits of each word's two halves, along a new last axis."""
    # From 1,024 in fp16, and from 128 in bf16, the fraction counts in ones. An integer that is
    # put there needs no conversion, which is slow: only the constant has to be taken off again.
    SIGN: tl.constexpr = 1 << (BITS - 1)  # flipping this bit adds as much, and leaves no sign
    if dtype == tl.float16:
        floats = in_fraction(pairs, 2 * SIGN - 1, 0x6400 + SIGN, dtype) - (1024.0 + SIGN)
    elif dtype == tl.bfloat16 and BITS == 4:
        floats = in_fraction(pairs, 2 * SIGN - 1, 0x4300 + SIGN, dtype) - (128.0 + SIGN)
    elif dtype == tl.bfloat16:  # only 7 bits fit, so the sign turns the 128 to take off into 256
        floats = in_fraction(pairs, 0x7F, 0x4300, dtype) - in_fraction(pairs, 0x80, 0x4300, dtype)
    else:
        floats = (tl.join(pairs << (32 - BITS), pairs << (16 - BITS)) >> (32 - BITS)).to(dtype)
    return floats


@triton.jit
def unpack(words: tl.tensor, BITS: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    """A tile of words as its integers, in order. Joining and reshaping only rename registers."""
    ROWS: tl.constexpr = words.shape[0]
    WORDS: tl.constexpr = words.shape[1]
    eights = words.reshape(ROWS, WORDS // 8, 8)
    if BITS == 8:
        pairs = tl.join(eights, eights >> 8)
    else:
        pairs = tl.join(tl.join(eights, eights >> 8), tl.join(eights >> 4, eights >> 12))
        pairs = pairs.reshape(ROWS, WORDS // 8, 8, 4)
    pairs = pairs.permute(0, 1, 3, 2).reshape(ROWS, WORDS * 16 // BITS)
    return to_floats(pairs, BITS, dtype).reshape(ROWS, WORDS * 32 // BITS)
