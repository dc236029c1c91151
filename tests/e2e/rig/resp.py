"""A RESP2 and RESP3 client that hides nothing.

A simple string arrives as str, a bulk as bytes, an integer as int, an array as list, an error as a
ReplyError, and RESP3's aggregates as dict, Set and Push. Nulls are None, doubles float, booleans
bool and verbatim strings bytes, unless the connection is `exact`: each is then a Scalar, as sent.
"""

import collections
import socket

from rig.waiting import TIMEOUT_S

PIPELINE_BATCH = 2000

Scalar = collections.namedtuple("Scalar", "kind text")


class ReplyError(Exception):
    def __eq__(self, other):
        return isinstance(other, ReplyError) and self.args == other.args

    def __hash__(self):
        return hash(self.args)


class Set(list):
    def __repr__(self):
        return f"Set({super().__repr__()})"


class Push(list):
    def __repr__(self):
        return f"Push({super().__repr__()})"


_AGGREGATES = {b"*": list, b"~": Set, b">": Push}
_SCALARS = {
    b"_": lambda text: None,
    b"$": lambda text: None,
    b"*": lambda text: None,
    b",": float,
    b"(": int,
    b"#": lambda text: text == b"t",
    b"=": lambda text: text[4:],
}


def to_bytes(word):
    return word if isinstance(word, (bytes, bytearray)) else str(word).encode()


def encode(*words):
    """One request, as it goes on the wire."""
    parts = [b"*%d\r\n" % len(words)]
    for word in map(to_bytes, words):
        parts += (b"$%d\r\n" % len(word), word, b"\r\n")
    return b"".join(parts)


class Connection:
    def __init__(self, connected_socket, exact=False):
        self.socket = connected_socket
        self.socket.settimeout(TIMEOUT_S)
        if self.socket.family != socket.AF_UNIX:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.exact = exact
        self._received = bytearray()

    def __call__(self, *words):
        """Runs a command and returns its reply. An error reply is raised."""
        self.send(*words)
        reply = self.read()
        if isinstance(reply, ReplyError):
            raise reply
        return reply

    def error(self, *words):
        """Runs a command that must fail, and returns the error's text."""
        self.send(*words)
        reply = self.read()
        assert isinstance(reply, ReplyError), f"{words} gave {reply!r}, not an error"
        return str(reply)

    def pipeline(self, commands):
        """Runs many commands. Returns their replies, with errors in their places."""
        commands, replies = list(commands), []
        for start in range(0, len(commands), PIPELINE_BATCH):
            batch = commands[start:start + PIPELINE_BATCH]
            self.send_raw(b"".join(encode(*words) for words in batch))
            replies += [self.read() for _ in batch]
        return replies

    def info(self, *sections):
        """INFO as a dict, with numbers as numbers."""
        reply = self("INFO", *sections)
        lines = (reply.text[4:] if isinstance(reply, Scalar) else reply).decode().splitlines()
        fields = (line.split(":", 1) for line in lines if ":" in line and line[0] != "#")
        return {name: _number_or_text(value) for name, value in fields}

    def now_ms(self):
        """The server's clock."""
        seconds, microseconds = map(int, self("TIME"))
        return seconds * 1000 + microseconds // 1000

    def send(self, *words):
        self.send_raw(encode(*words))

    def send_raw(self, data):
        self.socket.sendall(data)

    def read(self):
        """The next reply or push."""
        line = self._read_line()
        kind, text = line[:1], line[1:]
        if kind == b"+":
            return text.decode("latin-1")
        if kind == b"-":
            return ReplyError(text.decode("latin-1"))
        if kind == b":":
            return int(text)
        if kind == b"$" and text != b"-1":
            return self._read_bulk(int(text))
        if kind in _AGGREGATES and text != b"-1":
            return _AGGREGATES[kind](self.read() for _ in range(int(text)))
        if kind == b"%":
            return {self.read(): self.read() for _ in range(int(text))}
        if kind == b"=":
            text = self._read_bulk(int(text))
        assert kind in _SCALARS, f"not RESP: {line[:200]!r}"
        return Scalar(kind, text) if self.exact else _SCALARS[kind](text)

    def read_raw(self, size):
        while len(self._received) < size:
            self._receive()
        with memoryview(self._received) as view:
            data = bytes(view[:size])
        del self._received[:size]
        return data

    def is_silent(self, for_s=0.1):
        """Whether nothing at all arrives in that time."""
        self.socket.settimeout(for_s)
        try:
            if not self._received:
                self._receive()
            return False
        except TimeoutError:
            return True
        finally:
            self.socket.settimeout(TIMEOUT_S)

    def read_to_end(self):
        """Waits for the server to close the connection. Returns the bytes that were unread."""
        try:
            while True:
                self._receive()
        except ConnectionError:
            return self.read_raw(len(self._received))

    def close(self):
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _receive(self):
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionError("the server closed the connection")
        self._received += data

    def _read_line(self):
        while (end := self._received.find(b"\r\n")) < 0:
            self._receive()
        line = bytes(self._received[:end])
        del self._received[:end + 2]
        return line

    def _read_bulk(self, size):
        data = self.read_raw(size)
        assert self.read_raw(2) == b"\r\n", "a bulk does not end where its length says"
        return data


def _number_or_text(text):
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            pass
    return text
