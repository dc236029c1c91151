"""Plots latency and memory through one storm, into docs/images/storm.svg.

At another --scale, or with no peer, the plot goes to the build folder.
"""

import csv

import storms
from driver import MAYFLY
from rig import BUILD, ROOT

ORDER = 22
SHOWN_S = 15
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]


def draw(timelines, keys, file):
    # Imported here, as it takes longer than most scenarios' start.
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    latency, memory = figure.subplots(2, sharex=True)
    for number, (name, lines) in enumerate(timelines.items()):
        seconds, p99_us, resident_mib = zip(*lines)
        style = {"label": name, "color": COLOURS[number % len(COLOURS)],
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
        axes.spines[["top", "right"]].set_visible(False)
    memory.legend(frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "storm", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})


def run(bench):
    keys, timelines = bench.scaled(storms.KEYS), {}

    def job(server):
        file = server.dir / "timeline.csv"
        figures = server.load("storm", keys=keys, linger=SHOWN_S, seconds=SHOWN_S, timeline=file)
        timelines[server.name] = [list(map(float, line))
                                  for line in csv.reader(file.read_text().splitlines())]
        return figures

    bench.measure(job, runs=1)
    file = (ROOT / "docs/images" if keys == storms.KEYS and bench.peers else BUILD) / "storm.svg"
    draw(timelines, keys, file)
    print(f"Wrote {file}")
