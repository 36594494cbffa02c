"""Changing the requests in some bytes, and leaving all else in them as it is, however malformed."""

from collections.abc import Callable

from snapfeed.codec import decode_message, encode
from snapfeed.codec.headers import split_frames
from snapfeed.frames import Subscribe, Unsubscribe


def rewrite_requests(data: bytes, change: Callable[[Subscribe | Unsubscribe], Subscribe | Unsubscribe]) -> bytes:
    """Return the bytes with `change` made to each SUBSCRIBE and UNSUBSCRIBE before the first malformed frame."""
    frames, _ = decode_message(data, "subscriber")
    pieces = list(split_frames(data))
    for place, frame in enumerate(frames):
        if isinstance(frame, Subscribe | Unsubscribe):
            pieces[place] = encode(change(frame), strict=False)
    return b"".join(pieces)
