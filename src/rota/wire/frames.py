"""Frames on a stream socket: one byte of kind, four of length, then the body."""

HEADER_SIZE = 5


def pack(kind: bytes, body: bytes = b"") -> bytes:
    return kind + len(body).to_bytes(4) + body


def body_size(header: bytes | bytearray) -> int:
    return int.from_bytes(header[1:HEADER_SIZE])


def fields(data: bytes) -> dict[bytes, bytes]:
    """The frames in a body that has at most one of each kind."""
    found, start = {}, 0
    while start < len(data):
        kind, body = data[start : start + 1], start + HEADER_SIZE
        start = body + body_size(data[start:body])
        if kind in found or start > len(data):
            raise ValueError("its fields are repeated or cut short")
        found[kind] = data[body:start]
    return found


class Reader:
    """Cuts whole frames from bytes that arrive in pieces."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> list[tuple[bytes, bytes]]:
        buffer, frames = self.buffer, []
        buffer += data
        while buffer and len(buffer) >= (end := HEADER_SIZE + body_size(buffer)):
            frames.append((bytes(buffer[:1]), bytes(buffer[HEADER_SIZE:end])))
            del buffer[:end]
        return frames
