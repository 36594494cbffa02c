"""The driven probe renames what a scenario asks for, and must send all else exactly as the scenario has it."""

from dataclasses import replace

import pytest

from snapfeed.codec import encode
from snapfeed.frames import Subscribe
from snapfeed_conformance.probe.driven.rewriting import rewrite_requests

REQUEST = encode(Subscribe(name="AAA", depth=5))
RENAMED = encode(Subscribe(name="7/AAA", depth=5))
WRONG_MAGIC = b"\x00" + REQUEST[1:]


def rename(request):
    return replace(request, name=f"7/{request.name}")


def test_each_request_is_changed():
    assert rewrite_requests(REQUEST + REQUEST, rename) == RENAMED + RENAMED


@pytest.mark.parametrize("rest", [REQUEST[:3], REQUEST[:-1], WRONG_MAGIC + REQUEST])
def test_nothing_is_changed_from_the_first_frame_that_cannot_be_read(rest):
    assert rewrite_requests(REQUEST + rest, rename) == RENAMED + rest
