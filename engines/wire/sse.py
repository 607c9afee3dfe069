"""Server-sent events."""

DONE = b"[DONE]"
_BOM = b"\xef\xbb\xbf"


def frame(data: bytes, event: str | None = None) -> bytes:
    if b"\n" in data:
        data = data.replace(b"\r", b"").replace(b"\n", b"\ndata: ")
    return b"event: %b\ndata: %b\n\n" % (event.encode(), data) if event else b"data: %b\n\n" % data


class SseParser:
    """Takes bytes cut anywhere, and gives the data of each event that is complete."""

    def __init__(self) -> None:
        self._line = bytearray()  # unfinished
        self._data: list[bytes] = []
        self._after_cr = False
        self.unfinished = 0  # about how many bytes are held

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append(b"\n".join(self._data))
                    self._data = []
                continue
            name, _, value = line.removeprefix(_BOM).partition(b":")
            if name == b"data":
                self._data.append(value.removeprefix(b" "))
            elif name == b"error":  # no standard field, but llama.cpp has sent it
                self._data.append(b'{"error":%b}' % value)
        holding = self._line or self._data
        self.unfinished = (len(chunk) + (0 if events else self.unfinished)) if holding else 0
        return events
