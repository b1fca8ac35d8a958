"""The page's frame, and the pieces that its sections are made of."""

from collections.abc import Iterable, Mapping, Sequence

from gspen.drawing import NEGATIVE, POSITIVE, Html, element, html_table, joined

_LONG_TABLE = 14

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2630; background: #fff; margin: 0 auto;
  max-width: 62rem; padding: 1.5rem 1.2rem 4rem }
h1 { font-size: 1.6rem; margin-bottom: .2rem; overflow-wrap: anywhere }
h2 { font-size: 1.25rem; margin-top: 2.4rem; border-bottom: 1px solid #d5dbe1 }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem }
nav a { margin-right: 1rem; color: #2166ac; display: inline-block }
p { margin: .5rem 0 } .note { color: #56616c; font-size: .9rem; overflow-wrap: anywhere }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .22rem .7rem; border-bottom: 1px solid #e6eaee; vertical-align: top }
td { max-width: 30rem; overflow-wrap: break-word; unicode-bidi: isolate }
th { position: sticky; top: 0; background: #f3f5f7; font-weight: 600 }
.box { overflow: auto; margin: .5rem 0; max-width: 100%; width: fit-content }
.long { max-height: 24rem; border: 1px solid #d5dbe1 }
.beside { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: flex-start }
.beside > * { min-width: 0 }
.figures { display: flex; flex-wrap: wrap; gap: .7rem; margin: 1rem 0 }
.figures div { background: #f3f5f7; padding: .4rem .9rem; border-radius: 6px; font-size: .85rem }
.figures b { display: block; font-size: 1.3rem }
.chip { background: #e9eff5; border-radius: 4px; padding: 0 .35rem; margin: 1px;
  display: inline-block; unicode-bidi: isolate; overflow-wrap: anywhere }
mark { background: #ffe9a8 }
"""

# Were any text to escape its escaping, it could still neither run nor fetch anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def page(title: str, lead: str, metrics: Mapping[str, float], sections: Mapping[str, Html]) -> str:
    figures = (element("div", element("b", f"{x:.4f}"), name) for name, x in metrics.items())
    anchors = [name.lower().replace(" ", "-") for name in sections]
    links = (element("a", name, href=f"#{at}") for name, at in zip(sections, anchors, strict=True))
    parts = (
        element("section", element("h2", name), content, id=anchor)
        for (name, content), anchor in zip(sections.items(), anchors, strict=True)
    )
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{_STYLE}</style>'
    )
    top = element("h1", title), note(lead), element("div", *figures, class_="figures")
    body = element("body", *top, element("nav", *links), *parts)
    whole = element("html", element("head", head, element("title", title)), body, lang="en")
    return f"<!DOCTYPE html>\n{whole}\n"


def note(text: str) -> Html:
    return element("p", text, class_="note")


def titled(title: str, *content: Html) -> Html:
    return element("div", element("h3", title), *content)


def beside(*parts: Html) -> Html:
    return element("div", *parts, class_="beside")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> Html:
    if not rows:
        return note("None.")
    kind = "box long" if len(rows) > _LONG_TABLE else "box"
    return element("div", html_table(headings, rows, left), class_=kind)


def chips(names: Iterable[str], most: int = 8) -> Html:
    listed = list(names)
    shown = (element("span", name, class_="chip") for name in listed[:most])
    return joined([*shown, f" and {len(listed) - most:,} more" * (len(listed) > most)])


def signed(value: float) -> Html:
    colour = "inherit" if abs(value) < 0.005 else POSITIVE if value > 0 else NEGATIVE
    return element("span", f"{round(value, 2) + 0:+.2f}", style=f"color:{colour}")
