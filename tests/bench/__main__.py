"""Runs the chosen rows, and prints their figures as a table."""

import argparse
import math
import os
from pathlib import Path

from bench import chart, rows
from bench.harness import Bench, Figure, Settings, amount
from bench.rows import ROWS

LINE = "{:<42} {:>10} {:>10} {:<10} {:>8}  {:<18} {:<6} {}"


def line(figure: Figure) -> str:
    goal = verdict = ""
    if target := figure.target:
        cost = "x its size" if figure.unit == "MB" else "x its time"
        unit = {"speedup": "x", "cost": cost, "value": f" {figure.unit}"}[target.of]
        goal = f"{target.relation} {target.bound:g}{unit}"
        verdict = "met" if figure.met(target) else "MISSED"
    peer = ["", "", ""]
    if not math.isnan(figure.peer):
        peer = [amount(figure.peer, figure.unit), figure.peer_name, f"{figure.speedup:.2f}x"]
    ours = amount(figure.ours, figure.unit)
    return LINE.format(figure.work, ours, *peer, goal, verdict, figure.note).rstrip()


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # read when TensorFlow is imported
    parser = argparse.ArgumentParser(
        "./dev bench",
        description="Measures graphrun and its peer in turns, and prints the medians.",
        add_help=False,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all of them, if none is named")
    parser.add_argument("--seconds", type=float, default=5, help="to time each figure for (5)")
    parser.add_argument("--repeats", type=int, default=5, help="of first runs and starts (5)")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--cores", type=int, default=cores, help=f"for all sides to share ({cores})"
    )
    parser.add_argument("--isa", choices=["avx2"], default="", help="use nothing newer")
    parser.add_argument("--batches", type=int, nargs="+", default=[1], help="of ONNX models (1)")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the models or ops to time")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups, in SVG")
    parser.add_argument("-h", "--help", action="store_true", help="show this, and the rows")
    args = parser.parse_args()
    if args.help:
        lines = (f"  {name:<12}{rows.find(name).__doc__}" for name in ROWS)
        print(parser.format_help(), "rows:", *lines, sep="\n")
        return
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if min(args.seconds, args.repeats, args.cores, *args.batches) <= 0:
        parser.error("every number must be positive")
    if args.cores > cores:
        parser.error(f"there are only {cores} cores")

    print(LINE.format("work", "graphrun", "peer", "", "speed-up", "target", "", "").rstrip())
    figures = []
    settings = Settings(*(getattr(args, field) for field in Settings._fields))
    settings.impose()
    with Bench(settings) as bench:
        for name in args.rows or ROWS:
            for figure in rows.find(name)(bench):
                print(line(figure), flush=True)
                figures.append(figure)
    if args.chart:
        chart.draw([figure for figure in figures if not math.isnan(figure.peer)], args.chart)


if __name__ == "__main__":
    main()
