"""Turns tokens into text as they come, so that the pieces join to the one-shot text."""

from collections.abc import Callable


class Detokenizer:
    """Decodes a short window. The tokens before the new ones decide spacing in some vocabularies."""

    def __init__(self, decode: Callable[[list[int]], str]) -> None:
        self._decode = decode
        self._shown: list[int] = []  # the tokens of the last piece
        self._held: list[int] = []  # those since, which end inside a character or have no text

    def add(self, token: int) -> str:
        self._held.append(token)
        piece = self.rest()
        if not piece or piece.endswith("\ufffd"):
            return ""
        self._shown, self._held = self._held, []
        return piece

    def rest(self) -> str:
        """The text of the tokens that are held back."""
        return self._decode(self._shown + self._held)[len(self._decode(self._shown)) :]
