"""The lookup proposer: what followed the latest tokens when they last appeared?"""

SHORTEST_MATCH = 2
_LONGEST_MATCH = 16


class Lookup:
    """Keeps a sequence's tokens as characters, so that a search runs at the speed of `str.rfind`."""

    def __init__(self) -> None:
        self._text = ""

    def guess(self, tokens: list[int], most: int) -> tuple[list[int], int]:
        """Up to `most` tokens, and the length of the match behind them. `tokens` may only grow."""
        self._text += "".join(map(chr, tokens[len(self._text) :]))
        text, matched, follows = self._text, 0, 0
        limit = len(text) - 1
        for length in range(SHORTEST_MATCH, min(_LONGEST_MATCH, limit) + 1):
            if (at := text.rfind(text[-length:], 0, limit)) < 0:
                break
            matched, follows = length, at + length
            limit = follows  # a longer match cannot end later
        if not matched:
            return [], 0
        period = len(tokens) - follows  # a guess that reaches the end goes round again
        return [tokens[follows + n % period] for n in range(most)], matched
