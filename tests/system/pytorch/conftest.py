import pytest


@pytest.fixture(autouse=True)
def fresh_compiler():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
