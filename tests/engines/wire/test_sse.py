from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from outrider.engines.wire.sse import SseParser, frame

DATA = st.text(st.characters(exclude_characters="\r", codec="utf-8") | st.sampled_from("\n: ")).map(
    str.encode
)
NOISE = st.sampled_from([b"", b": comment\n", b"event: x\n", b"\n", b"retry: 1\n\n"])


@given(st.lists(st.tuples(NOISE, DATA)), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_events_survive_any_line_ending_any_noise_and_any_cuts(events, ending, data):
    wire = b"".join(noise + frame(payload) for noise, payload in events).replace(b"\n", ending)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(wire)), max_size=40)))
    parser = SseParser()
    parsed = [
        event for start, end in pairwise([0, *cuts, len(wire)]) for event in parser.feed(wire[start:end])
    ]
    assert (parsed, parser.unfinished) == ([payload for _, payload in events], 0)
