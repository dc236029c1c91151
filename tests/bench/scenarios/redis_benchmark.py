"""redis-benchmark's default set: 50 connections at pipeline 16, on 100,000 random keys.

On the quick commands its one core is the limit, for Mayfly at least.
"""

import csv

from driver import Figure

ORDER = 10
REQUESTS = 1_000_000
# Their replies are long. Each run of them fills the list anew.
LONG_TESTS = "lrange_100,lrange_300,lrange_500,lrange_600"
# All the rest of the default set but XADD, in its order: the pops need the pushes.
QUICK_TESTS = ("ping_inline,ping_mbulk,set,get,incr,lpush,rpush,lpop,rpop,sadd,hset,spop,zadd,"
               "zpopmin,mset")


def rates(server, tests, requests):
    output = server.run_tool("redis-benchmark", "-t", tests, "-n", requests, "-P", 16,
                             "-r", 100_000, "--csv", timeout=3600)
    return {row["test"].split()[0]: float(row["rps"]) for row in csv.DictReader(output.splitlines())
            if "needed" not in row["test"]}


def run(bench):
    if not bench.wants("redis-benchmark"):
        return
    results = bench.measure(lambda server: {
        **rates(server, QUICK_TESTS, bench.scaled(REQUESTS)),
        **rates(server, LONG_TESTS, max(bench.scaled(REQUESTS // 20), 1000))})
    for test in next(iter(results.values())):
        bench.add(test, [Figure(test, "requests a second", max)], results)
