"""The benchmark's results as a Markdown table and an SVG chart."""

import math
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Row:
    measure: str
    figures: str
    target: str
    result: str
    met: bool
    times_torchrun: float | None = None  # charted where set


def table(rows: list[Row]) -> str:
    lines = ["| Measure | Medians | Comparison |", "|---|---|---|"]
    return "\n".join(lines + [f"| {row.measure} | {row.figures} | {row.result} |" for row in rows])


def misses(rows: list[Row]) -> str:
    return "".join(f"\nmissed: {row.measure}: {row.result}, against {row.target}" for row in rows if not row.met)


def chart(rows: list[Row]) -> str:
    bars = [(row.measure.replace("`", ""), row.times_torchrun) for row in rows if row.times_torchrun]
    left, per_decade, top, pitch = 500, 130, 44, 28
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 930 {bottom + 30}" font-size="13">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">How many times better than torchrun (log scale)</text>',
    ]
    for decade in range(4):
        x = left + decade * per_decade
        parts.append(f'<line x1="{x}" y1="{top}" x2="{x}" y2="{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle" fill="#666">{10**decade}×</text>')
    for index, (label, ratio) in enumerate(bars):
        y, width = top + index * pitch, max(1.0, per_decade * math.log10(ratio))
        parts.append(f'<text x="{left - 10}" y="{y + 18}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{left}" y="{y + 4}" width="{width:.0f}" height="20" fill="#2a6fb0"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 18}">{ratio:.3g}×</text>')
    return "\n".join([*parts, "</svg>\n"])
