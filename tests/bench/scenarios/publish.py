"""PUBLISH: 50 connections at pipeline 16, 32-byte messages on one channel.

The subscribers share the publishers' CPU, and discard what they get. None may be disconnected.
"""

import selectors
import socket
import threading

from workloads import SPEED

ORDER = 20
WORKLOADS = {
    "no subscriber": (0, "SUBSCRIBE", "news"),
    "1 subscriber": (1, "SUBSCRIBE", "news"),
    "1 subscriber to a pattern": (1, "PSUBSCRIBE", "n*"),
    "10 subscribers": (10, "SUBSCRIBE", "news"),
    "200 subscribers": (200, "SUBSCRIBE", "news"),
}


def discard(subscribers, done):
    scrap = bytearray(1 << 22)
    with selectors.DefaultSelector() as selector:
        for subscriber in subscribers:
            selector.register(subscriber.socket, selectors.EVENT_READ)
        while not done.is_set():
            for ready, _ in selector.select(0.1):
                ready.fileobj.recv_into(scrap, len(scrap), socket.MSG_TRUNC)


def publish(server, seconds, count, *subscription):
    subscribers, done = [server.connect() for _ in range(count)], threading.Event()
    for subscriber in subscribers:
        subscriber(*subscription)
    reader = threading.Thread(target=discard, args=(subscribers, done))
    reader.start()
    try:
        figures = server.load("load", "--command", "PUBLISH news {value}", depth=16, keys=1,
                              seconds=seconds)
        if server.connect()("PUBLISH", "news", "") != count:
            raise SystemExit(f"{server.name} disconnected a subscriber: the run does not count")
        return figures
    finally:
        done.set()
        reader.join()


def run(bench):
    for workload, audience in WORKLOADS.items():
        bench.compare(workload, SPEED,
                      lambda server: publish(server, bench.options.seconds, *audience))
