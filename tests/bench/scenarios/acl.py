"""GET and SET for a restricted user: 50 connections, pipeline 16, 10% SETs with a TTL.

The user has some categories and three key patterns, of which the last matches.
"""

from driver import Figure

FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]
USERS = {"all rights": [],
         "restricted user": ["-@all", "+@read", "+@write", "+@connection", "+info", "resetchannels",
                             "resetkeys", "~session:*", "%R~catalog:*", "~key:*"]}


def run(bench):
    for name, rules in USERS.items():
        def job(server, rules=rules):
            server.connect()("ACL", "SETUSER", "default", *rules)
            return server.load("load", keys=bench.scaled(1_000_000), depth=16, sets=10, ttl=3600,
                               seconds=bench.options.seconds)
        bench.compare(name, FIGURES, job)
