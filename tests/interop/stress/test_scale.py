"""The jobs of `./dev bench scale` give the right answers, at a tenth of their size."""

import pytest

import graphrun
from bench.scale_rows import FACTOR, JOBS


@pytest.mark.full
@pytest.mark.parametrize(("what", "size", "prepare"), JOBS, ids=[job[0] for job in JOBS])
def test_a_large_job(graphrund, what, size, prepare):
    with graphrun.connect(graphrund.address) as client:
        prepare(size // FACTOR)(client)
