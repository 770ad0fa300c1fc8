import pytest
import torch
from support import repeats

from tutorlib.kernels import hopper
from tutorlib.measure import journal
from tutorlib.measure.device import current_gpu
from tutorlib.runtime import remembering, routing


def pytest_configure(config):
    repeats.WANTED = "not exhaustive" not in config.getoption("markexpr")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def monkeypatch(monkeypatch):
    """A patch may change how a launcher plans, so launchers forget their calls at each."""
    set_attribute = monkeypatch.setattr

    def set_and_forget(*args, **kwargs):
        set_attribute(*args, **kwargs)
        remembering.forget()

    monkeypatch.setattr = set_and_forget
    return monkeypatch


@pytest.fixture
def on_hopper():
    if not hopper.runs_on(current_gpu()):
        pytest.skip("needs a Hopper GPU, and a Triton on which the fast paths were run")


@pytest.fixture(params=["portable", "fast"])
def either_path(request, monkeypatch):
    """Hopper's fast paths are never taken, or taken for all that they can compute."""
    fast = request.param == "fast"
    if fast:
        request.getfixturevalue("on_hopper")
    for rule in ("attention_pays", "gradients_pay", "linear_pays"):
        monkeypatch.setattr(hopper, rule, lambda *_: fast)


def pytest_collection_modifyitems(items):
    def repeats_the_interpreter(item):
        path = getattr(item, "callspec", None) and item.callspec.params.get("either_path")
        return path == "fast" and not item.get_closest_marker("gpu")

    items[:] = [item for item in items if not repeats_the_interpreter(item)]


def pytest_runtest_call(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    in_bf16 = parameters.get("dtype") is torch.bfloat16
    if in_bf16 and item.get_closest_marker("gpu") and not current_gpu().has_bf16:
        pytest.skip("this GPU has no bf16")


@pytest.fixture
def untimed(monkeypatch, request):
    """`check` and `report` leave a GPU alone, except in the tests that are marked for one."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv(journal.RECORDING, "H100")


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    routing._for_good.close()  # undo tutorlib.start
    remembering.forget()
    torch.cuda.empty_cache()  # or each parallel worker would keep its largest test's memory
