"""Every fuzz target survives its seeds, and seeded damage to them."""

import os
import subprocess

import pytest

from daemons import BUILD
from fuzz import targets

INPUTS = 1000


@pytest.fixture(scope="module", params=targets.NAMES)
def target(request, tmp_path_factory):
    name = request.param
    return targets.program(BUILD, name), targets.write_seeds(name, tmp_path_factory.mktemp(name))


def replay(program, rounds, seeds, **environment):
    done = subprocess.run(
        [program, str(rounds), *seeds],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"{lines[-1:]}\n{done.stderr[-6000:]}"
    return lines


def test_a_short_seeded_run(target):
    program, seeds = target
    assert len(replay(program, INPUTS // max(len(seeds), 1), seeds)) > INPUTS // 2


def test_the_seeds_are_valid(target):
    """One that is refused would leave the code behind that refusal unfuzzed."""
    program, seeds = target
    if not seeds:
        pytest.skip("it has none")
    lines = replay(program, 0, seeds, GRAPHRUN_FUZZ_EXPLAIN="1")
    assert not [lines[i - 1 : i + 1] for i, line in enumerate(lines) if line.startswith("refused")]
