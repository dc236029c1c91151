"""Transactions and scripts: 50 connections at pipeline 16, on 100,000 keys.

Each command counts as an operation, MULTI and EXEC included.
"""

from driver import Figure

FIGURES = [Figure("ops_per_s", "operations a second", max),
           Figure("client_idle_percent", "client idle, %")]

ACQUIRE = "if redis.call('set', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then return 1 end return 0"
RELEASE = ("if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end "
           "return 0")
LIMIT = """
local key = KEYS[1]
local used = redis.call('incrby', key, ARGV[1])
local left_ms = redis.call('pttl', key)
if left_ms < 0 then
  redis.call('pexpire', key, ARGV[2])
  left_ms = tonumber(ARGV[2])
end
return {used, left_ms}
"""
UNDECLARED = "return redis.call('incr', ARGV[1])"
LIBRARY = f"#!lua name=limits\nredis.register_function('limit', function(KEYS, ARGV) {LIMIT} end)"

# A pair stands for EVALSHA of that script, with those arguments.
WORKLOADS = {
    "MULTI, INCR, EXPIRE, EXEC": ["MULTI", "INCR {key}", "EXPIRE {key} 3600", "EXEC"],
    "EVALSHA, a lock": [(ACQUIRE, "1 {key} token 60000"), (RELEASE, "1 {key} token")],
    "EVALSHA, a rate limiter": [(LIMIT, "1 {key} 1 60000")],
    "EVALSHA, an undeclared key": [(UNDECLARED, "0 {key}")],
    "FCALL, a rate limiter": ["FCALL limit 1 {key} 1 60000"],
}


def measure(bench, server, commands):
    client, arguments = server.connect(), []
    client("FUNCTION", "LOAD", LIBRARY)
    for command in commands:
        if isinstance(command, tuple):
            command = f"EVALSHA {client('SCRIPT', 'LOAD', command[0]).decode()} {command[1]}"
        arguments += ["--command", command]
    return server.load("load", *arguments, depth=16, keys=bench.scaled(100_000),
                       seconds=bench.options.seconds)


def run(bench):
    for workload, commands in WORKLOADS.items():
        bench.compare(workload, FIGURES, lambda server: measure(bench, server, commands))
