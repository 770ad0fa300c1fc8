"""Sketches of how attention's work is shared out, in training, in decoding and in chunks."""

from tutorlib.models import GPU
from tutorlib.models.units import ceil_div, counted, require_at_least
from tutorlib.views.base import EMPTY, MUTED, PAPER, TINTS, View
from tutorlib.views.svg import MARGIN, WIDTH, Canvas


def gradient_owners(n: int, block: int, atomics: bool) -> View:
    """The score matrix in tiles, each marked with its program, beside the gradients it feeds."""
    tiles, side, top, strip = n // block, 224, 76, 44
    step = side / tiles
    canvas = Canvas(f"Who computes each tile of scores, for {n} tokens in tiles of {block}")

    def owned(x: float, y: float, w: float, h: float, program: int) -> None:
        canvas.box(x, y, w, h, TINTS[program % 2], program, 11 if step > 16 else 9)

    def matrix(left: float, title: str, by_keys: bool) -> None:
        canvas.text(left, 46, title, bold=True)
        canvas.text(left, 65, "keys →   queries ↓", fill=MUTED)
        for row in range(tiles):
            for col in range(tiles):
                owned(left + col * step, top + row * step, step, step, col if by_keys else row)

    left = MARGIN + 46
    matrix(left, "One program for each tile of keys", by_keys=True)
    canvas.text(left - 6, top + side + 22, "dK, dV", anchor="end")
    for col in range(tiles):
        owned(left + col * step, top + side + 10, step, 24, col)
    if not atomics:
        left = 420
        matrix(left, "Then one for each tile of queries", by_keys=False)
    canvas.text(left + side + 10 + strip / 2, 65, "dQ", anchor="middle")
    for row in range(tiles):
        place = left + side + 10, top + row * step, strip, step
        if atomics:
            canvas.box(*place, TINTS[5], "all", 10)
        else:
            owned(*place, row)
    fate = f"gets {tiles} atomic adds" if atomics else "is stored once"
    caption = f"A sketch. Numbers are programs. Each tile of dQ {fate}."
    return canvas.finish(top + side + 34, caption)


def cache_splits(gpu: GPU, heads: int, *splits: int) -> View:
    """For each number of `splits`: the cache of `heads` heads cut up, and the SMs given work."""
    require_at_least(1, heads=heads, splits=min(splits, default=0))
    canvas = Canvas(f"One query a head, for {counted(heads, 'head')}, on the {gpu.name}")
    height, span, right = 80, 400, 456
    across = ceil_div(gpu.sms, 6)
    for index, count in enumerate(splits):
        top, programs = 66 + index * (height + 40), heads * count
        what = "one program a head" if count == 1 else f"{count} programs a head"
        canvas.text(MARGIN, top - 14, f"The cache, with {what}", bold=True)
        canvas.text(right, top - 14, f"{min(programs, gpu.sms)} of {gpu.sms} SMs busy", bold=True)
        w, h = span / count, height / heads
        for head in range(heads):
            for split in range(count):
                fill = TINTS[(head + split) % 2]
                canvas.rect(MARGIN + split * w, top + head * h, w, h, fill, MUTED)
        w, h = (WIDTH - MARGIN - right) / across, height / 6
        for sm in range(gpu.sms):
            place = right + sm % across * w, top + sm // across * h, w, h
            canvas.rect(*place, TINTS[2] if sm < programs else EMPTY, MUTED)
    caption = "A sketch. The cache has a row for each head, and each box in it is a program."
    return canvas.finish(26 + len(splits) * (height + 40), caption)


def chunk_map(n: int, chunk: int) -> View:
    """The causal score matrix: computed on the diagonal, and below it replaced by the state."""
    side, top, left = 256, 58, 96
    step = side * chunk / n
    canvas = Canvas(f"{n} tokens in chunks of {chunk}")
    canvas.text(left, 47, "keys →", fill=MUTED)
    canvas.text(MARGIN, 47, "queries ↓", fill=MUTED)
    canvas.rect(left, top, side, side, PAPER, MUTED)
    for index in range(n // chunk):
        y, before = top + index * step, index * step
        if index:
            label = "state" if step >= 14 and before >= 32 else ""
            canvas.box(left, y, before, step, TINTS[0], label, 11)
        canvas.box(left + before, y, step, step, TINTS[1], index + 1 if step >= 14 else "", 10)
    key = [
        (TINTS[1], f"Scores that are computed: {chunk / n:.1%} of the matrix."),
        (TINTS[0], "Earlier keys, reached by one matmul with the state."),
        (PAPER, "Later keys, never visited."),
    ]
    for row, (fill, words) in enumerate(key):
        canvas.rect(384, 72 + 26 * row, 16, 16, fill, MUTED)
        canvas.text(408, 80 + 26 * row, words, size=13)
    return canvas.finish(top + side, f"A sketch. One program takes {counted(n // chunk, 'step')}.")
