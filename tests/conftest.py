import pytest
import torch

from tutorlib.tracing import routing


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    routing._for_good.close()  # undo tutorlib.start
