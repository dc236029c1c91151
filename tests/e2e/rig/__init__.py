"""What the end-to-end tests and the benchmarks stand on: networks, servers and a raw client."""

from rig.network import Host, Lan, Link
from rig.resp import Connection, ReplyError, encode
from rig.servers import BUILD, ROOT, Mayfly, Redis
from rig.waiting import in_parallel, wait_until

__all__ = ["BUILD", "ROOT", "Connection", "Host", "Lan", "Link", "Mayfly", "Redis", "ReplyError",
           "encode", "in_parallel", "wait_until"]
