"""Offline HTML pages in the house style. Every function here escapes the text it is given."""

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple, NewType

import msgspec

from guardband.errors import InputError

Html = NewType("Html", str)
Json = Mapping[str, Any]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b7280"]
# A time axis, written as tables write time.
SECONDS = {"ticksuffix": " s", "tickformat": "~f", "hoverformat": ".3~f"}
# A table with more columns does not fit a phone.
_NARROW_COLUMNS = 3

_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="guardband">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; connect-src 'self'; \
script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<header><span class="brand">guardband</span><h1>{title}</h1><p>{subtitle}</p></header>
<main>
{body}
</main>
<aside class="way-back" hidden><span>Zoomed in.</span><button>Show all</button></aside>
<script>{plotly}</script>
<script>const COLOURS = {colours};
{script}</script>
</body>
</html>
"""


class Card(NamedTuple):
    """`tone` is "", "unknown" or a verdict's kind."""

    name: str
    value: str
    notes: Sequence[str]
    tone: str


def label(name: str) -> str:
    """A user's name for use inside a plot, where plotly would read tags, entities and %{...}."""
    return html.escape(name, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def in_unit(unit: str) -> dict[str, Any]:
    """For an axis whose ticks and hover labels are to carry this unit."""
    return {"ticksuffix": label(f" {unit}")} if unit else {}


def heading(text: str) -> Html:
    return Html(f"<h2>{html.escape(text)}</h2>")


def paragraph(text: str, style: str = "") -> Html:
    """`style` is "", "note" or "warning"."""
    return Html(f'<p class="{html.escape(style)}">{html.escape(text)}</p>')


def verdict(kind: str, headline: str, detail: str = "") -> Html:
    """The banner that leads a page. `kind` is holds, violated or undecided."""
    return Html(
        f'<section class="verdict {html.escape(kind)}">'
        f"<strong>{html.escape(headline)}</strong><p>{html.escape(detail)}</p></section>"
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    columns = [html.escape(name) for name in header]

    def line(cells: Sequence[object]) -> str:
        pairs = zip(columns, (html.escape(str(cell)) for cell in cells), strict=True)
        return "".join(f'<td data-column="{column}">{cell}</td>' for column, cell in pairs)

    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "\n".join(f"<tr>{line(row)}</tr>" for row in rows)
    style = "table wide" if len(header) > _NARROW_COLUMNS else "table"
    return Html(
        f'<div class="{style}"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def tiles(figures: Iterable[tuple[str, str]]) -> Html:
    """A row of headline figures, each a caption and a value."""
    items = (f"<div><b>{html.escape(v)}</b>{html.escape(caption)}</div>" for caption, v in figures)
    return Html(f'<div class="tiles">{"".join(items)}</div>')


def cards(items: Iterable[Card]) -> Html:
    def card(item: Card) -> str:
        name, value, tone = map(html.escape, (item.name, item.value, item.tone))
        notes = "".join(f"<span>{html.escape(note)}</span>" for note in item.notes)
        return f'<div class="card {tone}"><span>{name}</span><b>{value}</b>{notes}</div>'

    return Html(f'<div class="cards">{"".join(map(card, items))}</div>')


def group(parts: Iterable[Html], style: str = "") -> Html:
    """With the style "grid", parts stand two abreast where there is room."""
    return Html(f'<div class="group {html.escape(style)}">{"".join(parts)}</div>')


def section(title: str, note: str, plots: Sequence[Html], *first: Html) -> list[Html]:
    """Plots under a heading, after any other parts. Nothing if there is no plot."""
    return [heading(title), paragraph(note, "note"), *first, group(plots, "grid")] if plots else []


def plot(
    traces: Sequence[Json], layout: Json | None = None, height: int = 320, title: str = ""
) -> Html:
    """A zoomable plot. In plotly.js's traces and layout, put users' names through `label`."""
    figure = {"data": traces, "layout": {**(layout or {}), "height": height}}
    # The title is not plotly's, which would not wrap and would run into the legend.
    return Html(
        f'<figure class="figure"><figcaption>{html.escape(title)}</figcaption>'
        f'<div class="plot" style="height:{height}px">{data_block(figure)}</div></figure>'
    )


def data_block(data: object) -> Html:
    """Data for the page's scripts, which no text inside it can break out of."""
    text = to_json(data).decode().replace("<", "\\u003c")
    return Html(f'<script type="application/json">{text}</script>')


def to_json(data: object) -> bytes:
    return msgspec.json.encode(data, enc_hook=lambda array: array.tolist())


def render_page(
    title: str, parts: Iterable[Html], subtitle: str = "", scripts: Sequence[str] = ()
) -> str:
    """`scripts` names further files among this package's assets."""
    assets = resources.files("guardband.report") / "assets"
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    return _TEMPLATE.format(
        title=html.escape(title),
        subtitle=html.escape(subtitle),
        body="\n".join(parts),
        style=(assets / "page.css").read_text("utf-8"),
        plotly=plotly.read_text("utf-8"),
        colours=to_json(COLOURS).decode(),
        script="\n".join((assets / name).read_text("utf-8") for name in ("page.js", *scripts)),
    )


def write_page(
    path: str | Path,
    title: str,
    parts: Iterable[Html],
    subtitle: str = "",
    scripts: Sequence[str] = (),
) -> None:
    """Write one file that needs no network. It replaces an earlier page, but no other file."""
    path = Path(path)
    text = render_page(title, parts, subtitle, scripts)
    try:
        if path.is_file() and path.stat().st_size and not _is_page(path):
            raise InputError(f"{path}: exists and is not a guardband page; choose another name")
        path.write_text(text, "utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="guardband">' in file.read(400)
