"""docs/ops.md against the registry."""

import pytest

import graphrun
from daemons import ROOT
from ops_page import page


@pytest.mark.full
def test_the_page_is_current(graphrund):
    written = (ROOT / "docs/ops.md").read_text()
    with graphrun.connect(graphrund.address) as client:
        assert written == page(client), "run ./dev ops"
