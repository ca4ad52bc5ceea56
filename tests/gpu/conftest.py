"""`pytest -m gpu` runs these on a CUDA GPU. Without one they are skipped."""

import pytest
import torch

from tests.nas.conftest import stripes, table  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
