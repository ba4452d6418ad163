"""Writes a run's table into the manual, with a chart."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def write(lines: list[str]) -> None:
    page = DOCS / "benchmarks.md"
    before, _, after = re.split(r"<!-- /?times -->", page.read_text())
    page.write_text(before + "\n".join(["<!-- times -->", *lines, "<!-- /times -->"]) + after)

    # The last two kinds of row are timed against jaxlin itself.
    rows = re.findall(
        r"^\| (?!gradient|estimator)(.+?) \|.*\| ([\d.]+)x \|$", "\n".join(lines), re.M
    )
    names, ratios = zip(
        *sorted(((name, float(ratio)) for name, ratio in rows), key=lambda row: row[1]), strict=True
    )
    figure = Figure(figsize=(7.5, 1 + 0.19 * len(names)), layout="constrained")
    ax = figure.subplots()
    colours = ["#0072B2" if ratio >= 1 else "#D55E00" for ratio in ratios]
    ax.hlines(names, 1, ratios, colours)
    ax.scatter(ratios, names, 20, colours)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="warm speed-up over the fastest peer", ylim=(-1, len(names)))
    ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50], [f"{tick}x" for tick in ticks])
    ax.tick_params("y", labelsize=8)
    ax.grid(axis="x", alpha=0.3)
    figure.savefig(DOCS / "benchmarks.png", dpi=90)
