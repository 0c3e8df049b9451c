"""Draws docs/performance.svg from the tables of peers in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
TABLE = re.compile(r"^\| (\w+) \| Spread \| Hot .*\n.*\n((?:\|.*\n)+)", re.MULTILINE)
COLUMNS = {"spread": 2, "hot": 3}
PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, BAR_WIDTH = 400, 130, 95, 230


def panel(title: str, rows: str, column: int, left: int, top: int) -> str:
    """One bar for each row, to the scale of the longest."""
    cells = [row.split("|") for row in rows.splitlines()]
    filled = [row for row in cells if row[column].strip()]
    rates = {row[1].strip(): int(row[column].replace(",", "")) for row in filled}
    parts = [f'<text x="{left}" y="{top}" font-weight="bold">{title}: cycles a second</text>']
    for position, (name, rate) in enumerate(rates.items()):
        x, y = left + LABEL_WIDTH, top + 24 + 22 * position
        width = round(BAR_WIDTH * rate / max(rates.values()))
        colour = "#1f66d0" if name == "latchd" else "#aab2bf"
        parts.append(f'<text x="{left}" y="{y}">{name}</text>')
        parts.append(f'<rect x="{x}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>')
        parts.append(f'<text x="{x + width + 6}" y="{y}">{rate:,}</text>')
    return "\n".join(parts)


def main() -> None:
    tables = TABLE.findall((DOCS / "performance.md").read_text())
    panels = [
        panel(f"{store}, {shape}", rows, column, 20 + PANEL_WIDTH * x, 30 + PANEL_HEIGHT * y)
        for y, (store, rows) in enumerate(tables)
        for x, (shape, column) in enumerate(COLUMNS.items())
    ]
    size = f'width="{2 * PANEL_WIDTH + 20}" height="{PANEL_HEIGHT * len(tables) + 10}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    background = f'<rect {size} fill="#fff"/>'
    (DOCS / "performance.svg").write_text("\n".join([head, background, *panels, "</svg>\n"]))


if __name__ == "__main__":
    main()
