"""The figures, as Markdown tables and a plot."""

import math

from scenarios import Figures

PANELS = ["CPU per change, ms", "change to file, median ms", "peak memory, MiB"]
COLOURS = {"becalm": "#1565c0", "engine": "#c62828"}
WIDTH, HEIGHT, MARGIN = 230, 180, 55


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def table(title: str, ours: Figures, theirs: Figures | None = None) -> str:
    if theirs is None:
        rows = [
            f"| {title} | becalm |",
            "|---|--:|",
            *(f"| {name} | {number(value)} |" for name, value in ours.items()),
        ]
    else:
        rows = [f"| {title} | becalm | engine | ratio |", "|---|--:|--:|--:|"]
        for name, value in ours.items():
            ratio = f"{value / theirs[name]:.2f}" if theirs[name] > 0 else ""
            rows.append(f"| {name} | {number(value)} | {number(theirs[name])} | {ratio} |")
    return "\n".join(rows) + "\n"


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
        points = " ".join(f"{x(size)},{y(value)}" for size, value in sorted(line.items()))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[who]}" stroke-width="2"/>')
        parts.append(label(6, 15 * row, who, "start", COLOURS[who]))
    return parts
