"""What the scenarios about storms share."""

import math

from driver import MAYFLY, Figure

KEYS = 10_000_000
LIMIT_S = 30

DRAIN = Figure("drain_s", f"drain, s (limit {LIMIT_S})", min)
LATENCY = [Figure("calm_p99_us", "p99 when calm, µs"),
           Figure("storm_p99_us", "p99 in the storm, µs", min),
           Figure("storm_max_us", "worst in the storm, µs")]
REFILL = Figure("refill_growth", "refill growth")
# From Mayfly's INFO, over the whole run: the slices include those of both fills.
OWN = [Figure("expiry_lag_p99_us", "own measure: p99 of lag, µs"),
       Figure("upkeep_slice_p99_us", "own measure: p99 of housekeeping slices, µs"),
       Figure("upkeep_slice_max_us", "own measure: longest housekeeping slice, µs")]
ALL = [DRAIN, *LATENCY, REFILL, *OWN]


def storm(**options):
    """A job for Bench.measure: the load tool's storm, with these options."""
    def job(server):
        keys = options["keys"] + options.get("live", 0)
        lead_s = 4 + keys // (1_000_000 if server.name == MAYFLY else 300_000)
        figures = server.load("storm", seconds=LIMIT_S, lead=lead_s, **options)
        info = server.connect().info()
        never = {name: math.inf for name in ("drain_s", "return_s") if figures.get(name) == -1}
        return {**figures, **never, **{own.name: info[own.name] for own in OWN if own.name in info}}
    return job
