"""The manual's plots. Only a run at full scale, of all rows and with a peer, replaces one of them;
any other plot goes to the build folder."""

import contextlib

from rig import BUILD, ROOT

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]


def colour(number):
    return COLOURS[number % len(COLOURS)]


@contextlib.contextmanager
def drawing(bench, name, height):
    """A figure to draw on, which is then saved."""
    # Imported here, as it takes longer than most scenarios' start.
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, height), layout="constrained")
    yield figure
    for axes in figure.axes:
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    is_whole = bench.options.scale == 1 and not bench.options.rows and bench.peers
    file = (ROOT / "docs/images" if is_whole else BUILD) / f"{name}.svg"
    with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
    print(f"Wrote {file}")


def draw_rates(bench, name, rates):
    """Bars for {workload: {server: operations a second}}."""
    servers = list(next(iter(rates.values())))
    thickness = 0.8 / len(servers)
    with drawing(bench, name, 1 + 0.55 * len(rates)) as figure:
        axes = figure.subplots()
        for number, server in enumerate(servers):
            axes.barh([row + thickness * (number + 0.5) - 0.4 for row in range(len(rates))],
                      [rate[server] / 1e6 for rate in rates.values()], thickness,
                      label=server, color=colour(number))
        axes.set_yticks(range(len(rates)), rates)
        axes.set(xlabel="million operations a second, on one core", ylim=(len(rates) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.25)
        axes.legend(frameon=False)
