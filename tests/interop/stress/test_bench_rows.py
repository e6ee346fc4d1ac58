"""Each row that `./dev bench` lists exists, and has a line for `--help`."""

import pytest

from bench import rows


@pytest.mark.parametrize("name", rows.ROWS)
def test_a_listed_row_exists_and_is_described(name):
    assert rows.find(name).__doc__
