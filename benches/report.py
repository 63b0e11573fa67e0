"""The figures, as Markdown tables and a plot."""

import math
from pathlib import Path

from scenarios import Figures

PANELS = ["CPU per change, ms", "change to file, median ms", "peak memory, MiB"]
ENGINE = "consul-template"
WIDTH, HEIGHT, MARGIN = 230, 180, 55


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """The first column is text, and the others are numbers."""
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]]) + "\n"


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}" if base > 0 else ""


def table(title: str, runs: dict[str, Figures]) -> str:
    """A column for each program, and one for each becalm's ratio to the engine, if that ran."""
    compared = [who for who in runs if who != ENGINE and ENGINE in runs]
    ratios = ["ratio"] if len(compared) == 1 else [f"{who} ratio" for who in compared]
    rows = [
        [
            name,
            *(number(figures[name]) for figures in runs.values()),
            *(ratio(runs[who][name], runs[ENGINE][name]) for who in compared),
        ]
        for name in next(iter(runs.values()))
    ]
    return markdown([title, *runs, *ratios], rows)


def update(page: Path, part: str, text: str) -> None:
    """Replaces what stands between the part's two comments."""
    start, end = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{text}{rest[rest.index(end) :]}")


def plot(runs: dict[str, dict[int, Figures]]) -> str:
    """Each cost against the number of services, both on logarithmic axes."""
    size = f'width="{len(PANELS) * (WIDTH + MARGIN) + 25}" height="{HEIGHT + 85}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append('<rect width="100%" height="100%" fill="white"/>')
    for place, name in enumerate(PANELS):
        lines = {who: {size: figures[name] for size, figures in sizes.items()} for who, sizes in runs.items()}
        parts += [f'<g transform="translate({MARGIN + place * (WIDTH + MARGIN)} 35)">', *panel(name, lines), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def panel(title: str, lines: dict[str, dict[int, float]]) -> list[str]:
    sizes = sorted({size for line in lines.values() for size in line})
    powers = [math.log10(max(value, 0.1)) for line in lines.values() for value in line.values()]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(size: int) -> int:
        return round(WIDTH * math.log(size / sizes[0]) / (math.log(sizes[-1] / sizes[0]) or 1))

    def y(value: float) -> int:
        return round(HEIGHT * (high - math.log10(max(value, 0.1))) / (high - low))

    def label(left: int, top: int, text: str, anchor: str = "middle", colour: str = "black") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{text}</text>'

    parts = [label(WIDTH // 2, -15, title), label(WIDTH // 2, HEIGHT + 38, "services")]
    parts += [label(x(size), HEIGHT + 18, f"{size:,}") for size in sizes]
    for mark in (10.0**power for power in range(low, high + 1)):
        parts += [f'<path d="M0 {y(mark)}H{WIDTH}" stroke="#ddd"/>', label(-6, y(mark) + 4, f"{mark:g}", "end")]
    for row, (who, line) in enumerate(lines.items(), start=1):
        colour = "#c62828" if who == ENGINE else "#1565c0"
        points = " ".join(f"{x(size)},{y(value)}" for size, value in sorted(line.items()))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(label(6, 15 * row, who, "start", colour))
    return parts
