"""What ten loaded rules cost keys that match none of them, at pipeline 64."""

import statistics

from driver import MAYFLY, Figure

ORDER = 47
# Some start as the load's keys do, so that they cannot be ruled out at the first byte.
PATTERNS = [*(f"app{n}:*" for n in range(5)), *(f"key:-{n}:*" for n in range(5))]
RULES = "; ".join(f"{pattern} jitter 10% default-ttl 60 early-refresh 10% single-flight 100"
                  for pattern in PATTERNS)
ROUNDS = 4


def run(bench):
    def job(server):
        rates = {"": [], RULES: []}
        for rules in [*rates] * ROUNDS:
            server.connect()("CONFIG", "SET", "ttl-rule", rules)
            figures = server.load("load", keys=bench.scaled(1_000_000), depth=64, ttl=3600,
                                  seconds=bench.options.seconds)
            rates[rules].append(figures["ops_per_s"])
        without, loaded = map(statistics.median, rates.values())
        return {"without": without, "kept_percent": 100 * loaded / without}

    bench.compare("ten rules", [Figure("without", "operations a second, with none"),
                                Figure("kept_percent", "kept, %")], job, names=[MAYFLY])
