"""A made-up host on a Link, which sends hand-made frames that no kernel would."""

import socket
import struct
import time

from rig.waiting import TIMEOUT_S

ETHER_TYPE_ALL, ETHER_TYPE_IPV4, ETHER_TYPE_ARP = 0x0003, 0x0800, 0x0806
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10


def _with_checksum(data, offset, pseudo_header=b""):
    # A number's remainder by 0xffff is the end-around sum of its 16-bit words.
    total = int.from_bytes(pseudo_header + data + bytes(len(data) % 2), "big") % 0xffff
    return data[:offset] + struct.pack("!H", -total % 0xffff) + data[offset + 2:]


class Stranger:
    """Has an address on the link's subnet, and a MAC, that the near kernel takes no notice of."""

    mac = bytes.fromhex("020000000063")

    def __init__(self, link):
        self.address = link.address.rpartition(".")[0] + ".99"
        self.server_address = link.address
        self.server_mac = bytes.fromhex(link.host.run(
            "ip", "-brief", "link", "show", link.interface).stdout.split()[2].replace(":", ""))
        with link.near_host.entered():
            self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.bind((link.near_interface, ETHER_TYPE_ALL))

    def close(self):
        self.socket.close()

    def send_arp_request(self, sender=None):
        self.socket.send(b"\xff" * 6 + self.mac + struct.pack(
            "!HHHBBH6s4s6s4s", ETHER_TYPE_ARP, 1, ETHER_TYPE_IPV4, 6, 4, 1, self.mac,
            socket.inet_aton(sender or self.address), bytes(6),
            socket.inet_aton(self.server_address)))

    def _addresses(self):
        return socket.inet_aton(self.address) + socket.inet_aton(self.server_address)

    def _frame(self, protocol, payload):
        header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(payload), 0, 64, protocol, 0)
        return (self.server_mac + self.mac + struct.pack("!H", ETHER_TYPE_IPV4) +
                _with_checksum(header + self._addresses(), 10) + payload)

    def send_ping(self, data):
        self.socket.send(self._frame(socket.IPPROTO_ICMP, _with_checksum(
            b"\x08" + bytes(7) + data, 2)))

    def segment(self, source_port, flags, sequence=0, ack=0, data=b"", options=b"", port=6379):
        segment = struct.pack("!HHIIBBHI", source_port, port, sequence, ack % 2**32,
                              20 + len(options) << 2, flags, 65535, 0) + options + data
        pseudo_header = self._addresses() + struct.pack("!HH", socket.IPPROTO_TCP, len(segment))
        return self._frame(socket.IPPROTO_TCP, _with_checksum(segment, 16, pseudo_header))

    def send_segment(self, *fields, **more):
        self.socket.send(self.segment(*fields, **more))

    def receive(self, wanted=lambda frame: True):
        """The next frame for this host that is `wanted`."""
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            frame = self.socket.recv(1 << 14)
            if frame[:6] == self.mac and wanted(frame):
                return frame

    def receive_segment(self):
        """The flags, sequence number and data of the next TCP segment."""
        frame = self.receive(lambda frame: frame[12:14] == b"\x08\x00" and frame[23] == 6)
        length, = struct.unpack_from("!H", frame, 16)
        sequence, _, words, flags = struct.unpack_from("!IIBB", frame, 38)
        return flags, sequence, frame[34 + (words >> 4) * 4:14 + length]
