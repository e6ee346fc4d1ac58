"""No op is supported without a comparison with TensorFlow."""

import pytest

from differential import OPS_SENT


@pytest.mark.full
@pytest.mark.last
def test_every_op_was_in_some_test(client, request):
    if request.config.option.file_or_dir or request.config.option.keyword:
        pytest.skip("it needs the whole suite")
    untested = sorted(client.ops().keys() - OPS_SENT)
    assert not untested, " ".join(untested)
