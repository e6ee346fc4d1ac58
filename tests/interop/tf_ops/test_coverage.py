"""No op is supported without a comparison with TensorFlow."""

import pytest

import graphrun
from differential import OPS_SENT


@pytest.mark.full
@pytest.mark.last
def test_every_op_was_in_some_test(graphrund, request):
    if request.config.option.file_or_dir or request.config.option.keyword:
        pytest.skip("it needs the whole suite")
    with graphrun.connect(graphrund.address) as client:
        untested = sorted(client.ops().keys() - OPS_SENT)
    assert not untested, " ".join(untested)
