#!/usr/bin/env python3
"""Runs becalm and the programs that it replaces back to back, and prints the tables of docs/benchmark.md."""

import argparse
import resource
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import agent as agent_scenarios
import everyday as everyday_jobs
import growth
import report
import rig
import scenarios
from report import ENGINE
from scenarios import Figures

CHECKOUT = Path(__file__).resolve().parent.parent
PAGE = CHECKOUT / "docs/benchmark.md"
AT_ONCE = ["--no-damping", "--settle", "0"]
UNLIMITED = [*AT_ONCE, "--max-connections", "100000"]
MEMORY = "peak memory, MiB"
# Each of becalm's templates, by the one that the engine is given to make the same file.
TEMPLATES = {
    "ordinary.ctmpl": ["ordinary.ctmpl", "ordinary.j2"],
    "macro.ctmpl": ["macro.ctmpl", "macro.j2", "include.j2"],
    "plain.ctmpl": ["plain.ctmpl", "plain.j2"],
}

Scenario = Callable[[rig.Command], Figures]


@dataclass
class Bench:
    binaries: dict[str, Path]
    vault: rig.Api
    sizes: list[int]
    plot: Path | None

    @cached_property
    def engine(self) -> rig.Command:
        return rig.consul_template if shutil.which("consul-template") else rig.engine(self.vault)

    @cached_property
    def host_mib(self) -> float:
        return 0 if self.engine is rig.consul_template else scenarios.idle_mib(self.engine)

    def ours(self, scenario: Scenario, flags: list[str]) -> dict[str, Figures]:
        return {who: scenario(rig.becalm(binary, *flags)) for who, binary in self.binaries.items()}

    def theirs(self, scenario: Scenario) -> dict[str, Figures]:
        """Without the memory of the engine's host."""
        figures = scenario(self.engine)
        return {ENGINE: {name: value - self.host_mib if name == MEMORY else value for name, value in figures.items()}}

    def both(self, scenario: Scenario) -> dict[str, Figures]:
        return self.ours(scenario, UNLIMITED) | self.theirs(scenario)


def everyday(bench: Bench) -> Iterator[str]:
    for who, binary in bench.binaries.items():
        rows = []
        peers = {"consul-template": everyday_jobs.template_jobs, "envconsul": everyday_jobs.variable_jobs}
        jobs = {name: peers[name](([str(binary), name], [path])) for name in peers if (path := shutil.which(name))}
        pair = [str(binary), "vault-agent"], [rig.program("vault"), "agent"]
        for peer, results in {**jobs, "vault agent": everyday_jobs.agent_jobs(pair, bench.vault)}.items():
            for name, (ours, theirs) in results:
                rows.append([f"{name} (`{peer}`)", *map(report.number, (ours, theirs)), report.ratio(ours, theirs)])
        yield report.markdown(["Start to exit, median ms", who, "peer", "ratio"], rows)
    yield report.table("An operator", {who: everyday_jobs.pins(binary) for who, binary in bench.binaries.items()})


def templates(bench: Bench) -> Iterator[str]:
    names = ["CPU per change, ms", "change to file, median ms", MEMORY]
    rows = []
    for counterpart, own in TEMPLATES.items():
        engine = bench.theirs(partial(scenarios.changes, services=1000, template=counterpart))[ENGINE]
        for template in own:
            runs = bench.ours(partial(scenarios.changes, services=1000, template=template), UNLIMITED)
            for who, figures in runs.items():
                cells = [
                    f"{report.number(figures[name])} ({report.ratio(figures[name], engine[name])})" for name in names
                ]
                rows.append([f"`{template}`" + (f", {who}" if len(runs) > 1 else ""), *cells])
        rows.append([f"consul-template, `{counterpart}`", *(report.number(engine[name]) for name in names)])
    yield report.markdown(["1,000 services (ratio to consul-template)", *names], rows)


def sizes(bench: Bench) -> Iterator[str]:
    lines: dict[str, dict[int, Figures]] = {}
    for size in bench.sizes:
        runs = bench.both(partial(scenarios.changes, services=size))
        for who, figures in runs.items():
            lines.setdefault(who, {})[size] = figures
        yield report.table(f"{size:,} services", runs)
    if bench.plot is not None:
        bench.plot.write_text(report.plot(lines))
    if bench.host_mib:
        yield f"The engine's idle host takes {report.number(bench.host_mib)} MiB, which is taken off its memory.\n"


def churn(bench: Bench) -> Iterator[str]:
    runs = bench.both(partial(scenarios.churn, services=1000))
    yield report.table("1,000 services, 50 changes a second for 10 s", runs)


def stock_services(bench: Bench) -> str:
    runs = bench.ours(partial(scenarios.stock_services, services=1000), ["--no-damping"])
    return report.table("1,000 services, stock Consul", runs)


def stock(bench: Bench) -> Iterator[str]:
    yield stock_services(bench)
    yield report.table("5,000 keys, stock Consul", bench.ours(scenarios.stock_keys, ["--no-damping"]))


def idle(bench: Bench) -> Iterator[str]:
    runs = bench.ours(scenarios.idle_keys, []) | bench.theirs(scenarios.idle_keys)
    yield report.table("100 keys that don't change", runs)


def one_key(bench: Bench) -> str:
    return report.table("One key", bench.ours(scenarios.one_key, AT_ONCE) | {ENGINE: scenarios.one_key(bench.engine)})


def small(bench: Bench) -> Iterator[str]:
    yield one_key(bench)
    times = {who: scenarios.render_ms(binary, CHECKOUT / "examples/redis") for who, binary in bench.binaries.items()}
    rows = [["A bare blocking query in Python, one sync and a rename", report.number(scenarios.floor_ms())]]
    rows += [[f"`{who} render` from a data file, start to exit", report.number(ms)] for who, ms in times.items()]
    yield report.markdown(["For comparison", "ms"], rows)


def tenfold(bench: Bench) -> Iterator[str]:
    for who, binary in bench.binaries.items():
        rows = []
        for name, (case, size) in growth.CASES.items():
            usual, large = growth.measure(binary, case(size)), growth.measure(binary, case(10 * size))
            cells = [report.number(figures[phase]) for phase in ("start", "change") for figures in (usual, large)]
            rows.append([f"{size:,} {name}", *cells])
        yield report.markdown([f"{who}'s CPU, ms", "start", "with ten times as many", "change", "with ten times"], rows)


def agent(bench: Bench) -> Iterator[str]:
    yield report.table("The agent", {who: agent_scenarios.measure(binary) for who, binary in bench.binaries.items()})


def quick(bench: Bench) -> Iterator[str]:
    yield one_key(bench)
    yield report.table("1,000 services", bench.both(partial(scenarios.changes, services=1000)))
    yield stock_services(bench)


PARTS = {part.__name__: part for part in [everyday, small, templates, sizes, churn, stock, idle, tenfold, agent]}


def binary(text: str) -> tuple[str, Path]:
    name, _, path = text.rpartition("=")
    return name or "becalm", Path(path).resolve(strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "quick"], default=list(PARTS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10000], help="numbers of services")
    parser.add_argument("--binary", nargs="+", type=binary, metavar="[NAME=]PATH", help="measure these, and build none")
    parser.add_argument("--update", action="store_true", help="write the tables and the plot into the docs")
    options = parser.parse_args()

    if options.binary is None:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=CHECKOUT, check=True)
        options.binary = [("becalm", CHECKOUT / "target/release/becalm")]
    binaries = dict(options.binary)
    if len(binaries.keys() - {ENGINE}) < len(options.binary):
        parser.error("each binary needs a name of its own, as in before=PATH after=PATH")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with rig.vault() as vault:
        bench = Bench(binaries, vault, options.sizes, PAGE.with_suffix(".svg") if options.update else None)
        for name in options.only:
            tables = []
            for table in PARTS.get(name, quick)(bench):
                print(table, flush=True)
                tables.append(table)
            if options.update and name in PARTS:
                report.update(PAGE, name, "\n".join(tables))


if __name__ == "__main__":
    main()
