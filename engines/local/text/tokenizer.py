"""A checkpoint's tokenizer."""

import re

import tokenizers

from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.wire.errors import SetupError

# A byte-level vocabulary spells printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted(set(range(256)) - set(_PRINTABLE))
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        path = checkpoint.file("tokenizer.json")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise SetupError(f"cannot read tokenizer.json of checkpoint {checkpoint.name}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._byte_level = isinstance(self._tokenizer.decoder, tokenizers.decoders.ByteLevel)
        vocabulary = self.vocabulary()
        self.size = max(vocabulary.values()) + 1
        self.longest_token = max(map(len, vocabulary))  # in characters, at most
        self.end_tokens = _end_tokens(checkpoint, vocabulary)

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def encode(self, text: str) -> list[int]:
        """Adds no special token: those are the chat template's to add. The batch call frees the GIL."""
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def token_bytes(self, token: int) -> bytes:
        """What a token stands for, which may be a part of a character."""
        piece = self._tokenizer.id_to_token(token) or ""
        if self._byte_level and all(letter in _BYTE_OF for letter in piece):
            return bytes(_BYTE_OF[letter] for letter in piece)
        if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
            return bytes.fromhex(piece[3:5])
        return piece.replace("▁", " ").encode()


def special_token(setting: object) -> str | None:
    """tokenizer_config.json gives a token as text, or as a table with `content`."""
    content = setting.get("content") if isinstance(setting, dict) else setting
    return content if isinstance(content, str) else None


def _end_tokens(checkpoint: Checkpoint, vocabulary: dict[str, int]) -> frozenset[int]:
    named = special_token(checkpoint.settings("tokenizer_config.json", required=False).get("eos_token"))
    tokens = [vocabulary.get(named or "")]
    for file in ("config.json", "generation_config.json"):
        stated = checkpoint.settings(file, required=False).get("eos_token_id")
        tokens += stated if isinstance(stated, list) else [stated]
    return frozenset(token for token in tokens if isinstance(token, int))
