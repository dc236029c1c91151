"""Plots latency and memory through one storm, into docs/images/storm.svg."""

import csv

import plots
import storms
from driver import MAYFLY

ORDER = 22
SHOWN_S = 15


def draw(figure, timelines, keys):
    latency, memory = figure.subplots(2, sharex=True)
    for number, (name, lines) in enumerate(timelines.items()):
        seconds, p99_us, resident_mib = zip(*lines)
        style = {"label": name, "color": plots.colour(number),
                 "linewidth": 1.8 if name == MAYFLY else 1.1, "zorder": 9 - number}
        latency.plot(seconds, [value / 1000 for value in p99_us], **style)
        memory.plot(seconds, resident_mib, **style)
    latency.set(title=f"{keys:,} keys expire at once", yscale="log",
                ylabel="p99 of GET in each 50 ms (ms)")
    latency.yaxis.set_major_formatter("{x:g}")
    memory.set(ylabel="resident memory (MiB)", xlabel="seconds from the deadline",
               xlim=(-2, SHOWN_S), ylim=(0, None))
    for axes in (latency, memory):
        axes.grid(alpha=0.25)
    memory.legend(frameon=False)


def run(bench):
    keys, timelines = bench.scaled(storms.KEYS), {}

    def job(server):
        file = server.dir / "timeline.csv"
        figures = server.load("storm", keys=keys, linger=SHOWN_S, seconds=SHOWN_S, timeline=file)
        timelines[server.name] = [list(map(float, line))
                                  for line in csv.reader(file.read_text().splitlines())]
        return figures

    bench.measure(job, runs=1)
    with plots.drawing(bench, "storm", 5.5) as figure:
        draw(figure, timelines, keys)
