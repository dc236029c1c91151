"""Valkey's filters for CLIENT LIST and KILL, and its CLIENT CAPA."""

import re

import pytest

from rig import wait_until

pytestmark = pytest.mark.servers("xdp4")

SELECTIONS = {
    "NAME reader": "reader", "NOT-NAME reader": "admin writer", "DB 3": "writer",
    "NOT-DB 3 SKIPME yes": "reader", "FLAGS r": "reader", "FLAGS rT": "reader", "FLAGS re": "",
    "NOT-FLAGS N": "reader", "CAPA r": "writer", "NOT-CAPA r": "admin reader",
    "LIB-NAME py LIB-VER 5": "writer", "NOT-LIB-NAME py": "admin reader", "LIB-VER 6": "",
    "NOT-LIB-VER 5": "admin reader", "TYPE primary": "", "NOT-TYPE normal": "",
    "USER default NOT-NAME admin": "reader writer", "NOT-USER default": "", "IDLE 100000": "",
    "MAXAGE 100000": "", "IP 203.0.113.1": "", "NOT-IP {ip}": "",
    "IP {ip}": "admin reader writer", "ID {reader} {writer} DB 0": "reader",
    "NOT-ID {reader} {writer}": "admin", "ADDR {address}": "reader",
    "NOT-ADDR {address}": "admin writer", "NOT-LADDR 203.0.113.1:1": "admin reader writer"}
MISTAKES = ["NAME", "COLOUR red", "DB 99", "NOT-DB x", "FLAGS Z", "NOT-FLAGS Z", "CAPA x", "IDLE 0",
            "IDLE x", "MAXAGE 0", "NOT-USER nobody", "NOT-TYPE x", "SKIPME x", "NOT-ID 0",
            "NOT-IDLE 1"]


def connect_three(server):
    admin, reader, writer = server.connect(), server.connect(), server.connect()
    admin("CLIENT", "SETNAME", "admin")
    reader.pipeline([("CLIENT", "SETNAME", "reader"), ("READONLY",), ("CLIENT", "NO-TOUCH", "on")])
    writer.pipeline([("CLIENT", "SETNAME", "writer"), ("SELECT", 3), ("READONLY",), ("READWRITE",),
                     ("CLIENT", "CAPA", "later", "redirect"),
                     ("CLIENT", "SETINFO", "LIB-NAME", "py"), ("CLIENT", "SETINFO", "LIB-VER", 5)])
    return admin, reader, writer


def names_in(listing):
    return " ".join(sorted(re.findall(r" name=(\w+)", listing.decode())))


def check_selections(server):
    admin, reader, writer = connect_three(server)
    ip, port = reader.socket.getsockname()
    facts = {"ip": ip, "address": f"{ip}:{port}", "reader": reader("CLIENT", "ID"),
             "writer": writer("CLIENT", "ID")}
    assert {words: names_in(admin("CLIENT", "LIST", *words.format(**facts).split()))
            for words in SELECTIONS} == SELECTIONS
    assert admin("CLIENT", "KILL", "NOT-NAME", "reader", "DB", 3) == 1
    assert writer.read_to_end() == b""
    return [admin.error("CLIENT", "LIST", *words.split()) for words in MISTAKES]


def test_filters_select_clients(server):
    check_selections(server)


def test_filters_and_their_errors_are_valkeys(server, start_redis, valkey_9_1):
    assert check_selections(server) == check_selections(start_redis(valkey_9_1))


def test_watched_keys_are_counted(client):
    def counts():
        return (re.search(rb" watch=(\d+)", client("CLIENT", "INFO"))[1],
                client.info("clients")["watching_clients"])

    for ending in [("UNWATCH",)], [("MULTI",), ("EXEC",)], [("RESET",)]:
        client("WATCH", "a", "b", "a")
        assert counts() == (b"2", 1)
        client.pipeline(ending)
        assert counts() == (b"0", 0)


def test_a_replica_redirects_the_clients_that_ask_for_it(start_mayfly):
    primary = start_mayfly("kernel")
    primary.connect()("SET", "k", "v")
    replica = start_mayfly("kernel", replicaof=[primary.address, primary.port])
    plain, client = replica.connect(), replica.connect()
    wait_until(lambda: plain.pipeline([("GET", "k")]) == [b"v"], "the replica to load")
    redirect = f"REDIRECT {primary.address}:{primary.port}"
    assert client("CLIENT", "CAPA", "redirect") == "OK"
    assert client.error("SET", "k", "w") == client.error("GET", "k") == redirect
    assert client("PING") == "PONG" and client("READONLY") == "OK"
    assert client("GET", "k") == b"v" and client.error("SET", "k", "w") == redirect
    assert plain.error("SET", "k", "w").startswith("READONLY")
    plain("REPLICAOF", "NO", "ONE")
    assert client("SET", "k", "w") == "OK"
