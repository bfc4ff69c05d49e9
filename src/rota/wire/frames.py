"""Frames on a stream socket: one byte of kind, four of length, then the body."""

HEADER_SIZE = 5


def pack(kind: bytes, body: bytes = b"") -> bytes:
    return kind + len(body).to_bytes(4) + body


def body_size(header: bytes | bytearray) -> int:
    return int.from_bytes(header[1:HEADER_SIZE])


class Reader:
    """Cuts whole frames from bytes that arrive in pieces."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        buffer, frames = self.buffer, []
        buffer += data
        while len(buffer) >= (end := HEADER_SIZE + body_size(buffer)):
            frames.append((bytes(buffer[:1]), bytes(buffer[HEADER_SIZE:end])))
            del buffer[:end]
        return frames
