"""The jobs of `./dev bench scale` give the right answers, at a tenth of their size."""

import pytest

from bench.scale_rows import FACTOR, JOBS


@pytest.mark.full
@pytest.mark.parametrize(("what", "size", "prepare"), JOBS, ids=[job[0] for job in JOBS])
def test_a_large_job(client, what, size, prepare):
    prepare(size // FACTOR)(client)
