"""Finds stop strings in a text that arrives in pieces."""

from collections.abc import Sequence


class Stops:
    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = [string for string in strings if string]
        self.held = ""  # may yet turn out to begin a stop string
        self.found = False

    def add(self, piece: str) -> str:
        """The text that is now safe to show."""
        text = self.held + piece
        # The string that is complete first wins, so that the result is the same however text is cut.
        if hits := [(at + len(stop), at) for stop in self._strings if (at := text.find(stop)) >= 0]:
            self.found, self.held = True, ""
            return text[: min(hits)[1]]
        starts = (at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._strings))
        safe = next(starts, len(text))
        self.held = text[safe:]
        return text[:safe]
