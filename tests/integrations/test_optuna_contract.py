"""Optuna's own conformance suites, on a default sampler."""

import pytest
from optuna.testing import pytest_samplers

from integrations.optuna import TunerSampler


class OnTunerSampler:
    @pytest.fixture
    def sampler(self):
        return TunerSampler


class TestBasic(OnTunerSampler, pytest_samplers.BasicSamplerTestCase):
    pass


class TestRelative(OnTunerSampler, pytest_samplers.RelativeSamplerTestCase):
    pass


class TestMultiObjective(OnTunerSampler, pytest_samplers.MultiObjectiveSamplerTestCase):
    pass
