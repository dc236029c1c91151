"""A relay between mayflyctl and a server, which lets a test act at an exact request."""

import contextlib
import select
import socket
import threading


class Relay:
    """Listens on `address`, a path or a (host, port), and forwards to the sockets that dial()
    returns. before(data) and after(data) are called around the forwarding of each request."""

    def __init__(self, address, dial):
        self.before = self.after = lambda data: None
        self.is_cut = False
        self._dial, self._sockets = dial, []
        self._listener = socket.create_server(
            address, family=socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        self.address = self._listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._forward, args=(near,), daemon=True).start()

    def _forward(self, near):
        with contextlib.suppress(OSError), near, self._dial() as far:
            self._sockets.append(near)
            if near.family == socket.AF_INET:
                for each in near, far:
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.is_cut:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                if ready is far:
                    near.sendall(data)
                else:
                    self.before(data)
                    far.sendall(data)
                    self.after(data)

    def cut(self):
        """Closes every connection, and each new one until `is_cut` is cleared."""
        self.is_cut = True
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
