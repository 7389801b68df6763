"""Runs hang.py on a terminal and draws what that showed: picture.py DDPRUN PICTURE.svg"""

import os
import pty
import re
import sys
from html import escape
from itertools import groupby
from pathlib import Path

ARGUMENTS = ["--nproc", "4", "--hang-timeout", "30s", "hang.py"]
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 112, 7.8, 19, 14
COLOURS = {"31": "#ff7b72", "32": "#7ee787", "33": "#e3b341", "34": "#79c0ff", "36": "#76e3ea"}
Cell = tuple[str, str]  # a character, and the parameters of its style


def record(ddprun: Path) -> str:
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(Path(__file__).parent)
        os.execve(ddprun, ["ddprun", *ARGUMENTS], os.environ | {"TERM": "xterm", "OMP_NUM_THREADS": "1"})
    output = b""
    try:
        while piece := os.read(terminal, 1 << 16):
            output += piece
    except OSError:  # how a terminal says that its last user has gone
        pass
    os.waitpid(pid, 0)
    return f"$ ddprun {' '.join(ARGUMENTS)}\n" + output.decode(errors="replace").replace("\r", "")


def rows_of(text: str) -> list[list[Cell]]:
    rows: list[list[Cell]] = [[]]
    style = ""
    for match in re.finditer(r"\x1b\[([\d;]*)m|(.)", text.rstrip(), re.DOTALL):
        if match[2] is None:
            style = match[1]
        elif match[2] == "\n":
            rows.append([])
        elif match[2] == " " and len(rows[-1]) > COLUMNS - 16:
            rows.append([(" ", "")] * 6)
        else:
            rows[-1].append((match[2], style))
    return rows


def span(text: str, style: str) -> str:
    codes = style.split(";")
    fill = next((f' fill="{COLOURS[code]}"' for code in codes if code in COLOURS), "")
    weight = ' font-weight="bold"' if "1" in codes else ""
    return f"<tspan{fill}{weight}>{escape(text)}</tspan>"


def draw(rows: list[list[Cell]]) -> str:
    width = max(map(len, rows)) * CELL_WIDTH + 2 * MARGIN
    height = len(rows) * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}" font-family="monospace" '
        'font-size="13" fill="#e6edf3" xml:space="preserve">',
        '<rect width="100%" height="100%" rx="6" fill="#0d1117"/>',
    ]
    for number, row in enumerate(rows, 1):
        runs = groupby(row, key=lambda cell: cell[1])
        spans = "".join(span("".join(character for character, _ in cells), style) for style, cells in runs)
        parts.append(f'<text x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT - 5}">{spans}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    shown = record(Path(sys.argv[1]).resolve())
    if "error[" not in shown:
        sys.exit(f"the job did not hang:\n{shown}")
    Path(sys.argv[2]).write_text(draw(rows_of(shown)))
