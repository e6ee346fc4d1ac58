"""docs/ops.md against the registry."""

import pytest

from daemons import ROOT
from ops_page import page


@pytest.mark.full
def test_the_page_is_current(client):
    written = (ROOT / "docs/ops.md").read_text()
    assert written == page(client), "run ./dev ops"
