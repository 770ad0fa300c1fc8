import pytest
import torch

from tutorlib.measure import journal
from tutorlib.tracing import routing


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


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
