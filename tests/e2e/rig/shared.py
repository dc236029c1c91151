"""Servers that many tests use in turn, each finding them as if just started."""

from rig.resp import ReplyError
from rig.servers import FOUR_CORES

CONFIGURATIONS = {
    "kernel": {"device": "kernel"},
    "xdp1": {"device": "af_xdp"},
    "xdp4": {"device": "af_xdp", "cores": FOUR_CORES},
}

# What puts a server back as it was. A build that lacks a command also lacks what it would undo.
RESETS = [("CLIENT", "UNPAUSE"), ("CLIENT", "KILL", "TYPE", "normal"),
          ("CLIENT", "KILL", "TYPE", "pubsub"), ("DEBUG", "SET-ACTIVE-EXPIRE", 1),
          ("SCRIPT", "FLUSH"), ("FUNCTION", "FLUSH"), ("SLOWLOG", "RESET")]


class SharedServers:
    """Starts each server when it is first wanted, and replaces one that a test has spoiled."""

    def __init__(self):
        self._running = {}

    def lend(self, name, make):
        if name not in self._running:
            server = make()
            try:
                server.start()
                self._running[name] = server, _settings(server.connect())
            except BaseException:
                server.close()
                raise
        return self._running[name][0]

    def take_back(self, name, spoiled):
        server, settings = self._running[name]
        try:
            server.close_connections()
            server.check()
            if not spoiled:
                with server.connect() as client:
                    _reset(client, settings)
                return
        except (OSError, ReplyError, AssertionError):
            self._running.pop(name)[0].close()
            raise
        self._running.pop(name)[0].close()

    def close(self):
        if self._running:
            try:
                self._running.popitem()[1][0].close()
            finally:
                self.close()


def _settings(client):
    words = client("CONFIG", "GET", "*")
    return dict(zip(words[::2], words[1::2]))


def _reset(client, settings):
    client.pipeline(RESETS)
    for name, value in _settings(client).items():
        if value != settings[name]:
            client("CONFIG", "SET", name, settings[name])
    client("FLUSHALL")
    client("CONFIG", "RESETSTAT")
