#!/usr/bin/env python3
"""Runs becalm and consul-template's engine back to back, and prints the tables of docs/benchmark.md."""

import argparse
import resource
import subprocess
from pathlib import Path

import report
import rig
import scenarios

CHECKOUT = Path(__file__).resolve().parent.parent
PARTS = ["sizes", "jinja", "churn", "stock", "small"]
AT_ONCE = ["--no-damping", "--settle", "0"]
UNLIMITED = [*AT_ONCE, "--max-connections", "100000"]
MEMORY = "peak memory, MiB"


def compare_sizes(ours: rig.Command, theirs: rig.Command, sizes: list[int], plot: Path | None) -> None:
    host = scenarios.idle_mib(theirs)
    print(f"The engine's idle host takes {report.number(host)} MiB, which is taken off its memory.\n")
    runs: dict[str, dict[int, scenarios.Figures]] = {"becalm": {}, "engine": {}}
    for size in sizes:
        runs["becalm"][size] = scenarios.changes(ours, size)
        runs["engine"][size] = scenarios.changes(theirs, size)
        runs["engine"][size][MEMORY] -= host
        print(report.table(f"{size:,} services", runs["becalm"][size], runs["engine"][size]), flush=True)
    if plot is not None:
        plot.write_text(report.plot(runs))


def compare_jinja(ours: rig.Command, theirs: rig.Command) -> None:
    engine = scenarios.changes(theirs, 1000)
    engine[MEMORY] -= scenarios.idle_mib(theirs)
    becalm = scenarios.changes(ours, 1000, scenarios.BACKENDS_IN_JINJA)
    print(report.table("1,000 services, becalm's template in Jinja", becalm, engine), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10000], help="numbers of services")
    parser.add_argument("--plot", type=Path, help="write the plot of cost against size here, as SVG")
    parser.add_argument("--binary", type=Path, help="measure this becalm, instead of building one")
    options = parser.parse_args()

    if options.binary is None:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=CHECKOUT, check=True)
    binary = (options.binary or CHECKOUT / "target/release/becalm").resolve()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with rig.vault() as vault:
        ours, theirs = rig.becalm(binary, *UNLIMITED), rig.engine(vault)
        if "sizes" in options.only:
            compare_sizes(ours, theirs, options.sizes, options.plot)
        if "jinja" in options.only:
            compare_jinja(rig.becalm(binary, *UNLIMITED, "--syntax", "jinja"), theirs)
        if "churn" in options.only:
            print(
                report.table(
                    "1,000 services, 50 changes a second for 10 s",
                    scenarios.churn(ours, 1000),
                    scenarios.churn(theirs, 1000),
                ),
                flush=True,
            )
        if "stock" in options.only:
            stock = rig.becalm(binary, "--no-damping")
            print(report.table("1,000 services, stock Consul", scenarios.stock_services(stock, 1000)))
            print(report.table("5,000 keys, stock Consul", scenarios.stock_keys(stock)), flush=True)
        if "small" in options.only:
            print(report.table("One key", scenarios.one_key(rig.becalm(binary, *AT_ONCE)), scenarios.one_key(theirs)))
            print(f"The floor for a change to one key is {report.number(scenarios.floor_ms())} ms.")
            once = scenarios.render_ms(binary, CHECKOUT / "examples/redis")
            print(f"`render` from a data file takes {report.number(once)} ms, from its start to its exit.")


if __name__ == "__main__":
    main()
