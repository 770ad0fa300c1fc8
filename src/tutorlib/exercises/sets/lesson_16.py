import numpy as np

from tutorlib.diagnosis.findings import BLANK, FINE, WORSE, Finding, Map
from tutorlib.exercises.budgets import Rule, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.runs import Draw, Inputs, Run
from tutorlib.exercises.sets import attention_rules as rules
from tutorlib.exercises.sets import probes, system_estimates
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL
from tutorlib.models import attention_traffic

_N, _D, _SMS, _SLACK = 256, 32, 4, 1.1
_CAUSAL = rules.Mask(causal=True)
_TRAFFIC = attention_traffic(_N, _N, _D, block_m=16, block_n=16, causal=True, itemsize=4)


def _cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: draw.several(3, 64, 16),
        RAGGED: draw.several(3, 37, 64),
        "more jobs than programs, and an odd number": draw.several(3, 275, 16),
        "one token": draw.several(3, 1, 32),
        **rules.hard_values(draw),
        SEVERAL: draw.several(3, _N, _D),
    }


def _too_many_programs(run: Run) -> Finding | None:
    if run.trace.programs <= _SMS:
        return None
    seen = f"It launches {run.trace.programs} programs, for {_SMS} SMs. Let each loop over jobs."
    return Finding("too many programs", seen)


def _uneven(run: Run) -> Finding | None:
    loaded = sum(
        np.bincount(use.loads.program, minlength=_SMS) * use.loads.width for use in run.uses
    )
    share = np.max(loaded) / np.mean(loaded)
    if share <= _SLACK or not (queries := run.use("q")):
        return None
    seen = (
        f"The SMs load {', '.join(f'{n:,}' for n in np.ravel(loaded))} bytes, so the busiest has "
        f"{share:.2f} times a fair share. The launch lasts as long as that one does."
    )
    places = queries.loads.places[queries.loads.program == np.argmax(loaded)]
    marks = np.full((_N, 1), FINE)
    marks[places // queries.loads.width // _D] = WORSE
    marks = np.where(_CAUSAL.visible(_N).numpy(), marks, BLANK)
    key = {BLANK: "masked", FINE: "the others'", WORSE: "the busiest program's"}
    return Finding(
        "uneven shares", seen, Map("Who computes the scores", marks, key, "key", "query")
    )


TASKS = [
    system_estimates.narrow_head,
    system_estimates.consumer_registers,
    system_estimates.last_round,
    KernelTask(
        "persistent_attention",
        _CAUSAL.attend,
        _cases,
        lambda draw: draw.several(3, 1024, 64),
        [
            Rule(f"at most {_SMS} programs", _too_many_programs),
            _CAUSAL.skipping(),
            at_most_bytes(_TRAFFIC.total),
            Rule(f"no program loads over {_SLACK} times a quarter of the whole", _uneven),
        ],
        "16 queries by 16 keys",
        _CAUSAL.mistakes(),
        clues=[_CAUSAL.unvisited],
        probes=probes.of(
            probes.alike(3), {"one job": (8, 64), "five jobs": (65, 16), probes.LONG: (521, 64)}
        ),
    ),
]
