from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.text.detokenizer import Detokenizer
from outrider.engines.local.text.stops import Stops
from outrider.engines.local.text.template import ChatTemplate
from outrider.engines.local.text.tokenizer import Tokenizer
from outrider.engines.wire.errors import ApiError
from tests.support.checkpoints import SMOLLM, byte_tokenizer, edited_copy

TEXTS = ["नमस्ते, आप कैसे हैं?", "வணக்கம், எப்படி இருக்கிறீர்கள்?", "a 👨‍👩‍👧‍👦 and a 🇮🇳", "  two  spaces \ufffd kept "]
MESSAGES = [
    {"role": "user", "content": TEXTS[0]},
    {"role": "assistant", "content": "{{ 1 + 1 }}"},
    {"role": "user", "content": TEXTS[2]},
]


@pytest.fixture(params=["tiny", pytest.param(SMOLLM, marks=pytest.mark.smollm)])
def checkpoint(request, tiny):
    return Checkpoint(tiny if request.param == "tiny" else request.param)


def streamed(decode, tokens):
    detokenizer = Detokenizer(decode)
    return "".join(map(detokenizer.add, tokens)) + detokenizer.rest()


def test_a_prompt_has_the_same_ids_as_in_transformers(checkpoint):
    theirs = AutoTokenizer.from_pretrained(checkpoint.folder)
    wanted = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=True)["input_ids"]
    assert Tokenizer(checkpoint).encode(ChatTemplate(checkpoint).render(MESSAGES)) == wanted


@pytest.mark.parametrize("text", TEXTS)
def test_streamed_pieces_and_token_bytes_join_to_the_text(checkpoint, text):
    tokenizer = Tokenizer(checkpoint)
    tokens = tokenizer.encode(text)
    assert streamed(tokenizer.decode, tokens) == text
    assert b"".join(map(tokenizer.token_bytes, tokens)) == text.encode()


@given(st.lists(st.integers(0, 257), max_size=30))
def test_any_tokens_stream_to_their_one_shot_text(tokens):
    decode = byte_tokenizer().decode
    assert streamed(decode, tokens) == decode(tokens)


def test_a_vocabulary_that_drops_a_leading_space_keeps_the_later_ones():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"▁one": 0, "▁two": 1, "s": 2}, []))
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    assert streamed(tokenizer.decode, [0, 1, 2, 0]) == "one twos one"


@given(st.lists(st.text("ab", max_size=4)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_a_stop_is_found_at_the_same_place_however_the_text_is_cut(pieces, strings):
    def shown(pieces):
        stops = Stops(strings)
        return "".join(stops.add(piece) for piece in pieces if not stops.found) + stops.held

    assert shown(pieces) == shown("".join(pieces))
    assert not any(string in shown(pieces) for string in strings)


@pytest.mark.parametrize("source", ["{{ raise_exception('no system role') }}", "{{ ''.__class__.__mro__ }}"])
def test_a_template_that_raises_or_leaves_the_sandbox_refuses_the_request(tiny, tmp_path, source):
    Path(edited_copy(tiny, tmp_path), "chat_template.jinja").write_text(source)
    with pytest.raises(ApiError, match=r"no system role|unsafe"):
        ChatTemplate(Checkpoint(str(tmp_path))).render(MESSAGES)
