"""A report as one HTML page that needs no other file and runs no script."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from bridge.errors import BridgeError, warn_user
from bridge.files import back_up, reading, write_atomically
from bridge.parity import plots

_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_START = (
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
    f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">'
).encode()
_STYLE = f"""
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.4rem }} h2 {{ font-size: 1.15rem; margin-top: 2rem }}
.verdict {{ border-left: 5px solid #2e7d32; background: #edf7ee; padding: .4rem 1rem }}
.failed {{ border-color: {plots.DIFFERENCE_COLOUR}; background: #fdf0ef }}
.warning {{ border-left: 5px solid {plots.ACTUAL_COLOUR}; background: #fff8e8;
  padding: .4rem 1rem }}
.verdict h2 {{ margin: .5rem 0 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #dde1e6 }}
figure {{ margin: .8rem 0 }} figure img {{ width: 100% }} figcaption {{ font-size: .9rem }}
.pictures {{ display: flex; flex-wrap: wrap; gap: 0 1rem }}
.pictures img {{ width: 14rem; max-height: 20rem; image-rendering: pixelated }}
.expected {{ color: {plots.EXPECTED_COLOUR} }} .actual {{ color: {plots.ACTUAL_COLOUR} }}
.wrong {{ color: {plots.DIFFERENCE_COLOUR} }}
"""


def check_page_path(path: Path) -> None:
    """Refuse, before the work is done, a page that could not be written."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise BridgeError(f"--report: expected a name that ends in .html, got {path}.")
    plots.matplotlib()


def write_page(path: Path, title: str, sections: Iterable[Element]) -> None:
    """Write the page. It replaces an earlier report, and any other file is first backed up."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _SECURITY_POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag("body", tag("h1", title), *sections)
    page = ElementTree.tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    if _is_foreign(path):
        warn_user(f"{path} was not a report of policy-bridge, and is kept as {back_up(path)}.")
    write_atomically(path, f"<!DOCTYPE html>\n{page}\n".encode(errors="backslashreplace"))


def _is_foreign(path: Path) -> bool:
    """Whether `path` holds something that `write_page` did not write."""
    if not path.exists():
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(len(_START))
    return start not in (b"", _START)


def banner(
    heading: str, paragraphs: Iterable[str], bullets: Iterable[str] = (), *, ok: bool
) -> Element:
    """The outcome, in green or red."""
    items = [tag("li", bullet) for bullet in bullets]
    parts = [*(tag("p", text) for text in paragraphs), *([tag("ul", *items)] if items else [])]
    return tag("section", tag("h2", heading), *parts, css="verdict" if ok else "verdict failed")


def notice(text: str) -> Element:
    return tag("p", text, css="warning")


def figure(caption: str, data_uri: str, alt: str) -> Element:
    return tag("figure", tag("figcaption", tag("b", caption)), tag("img", src=data_uri, alt=alt))


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> Element:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", cell) for cell in heading)), *lines)


def tag(name: str, *children: Element | str, css: str = "", **attributes: str) -> Element:
    """An element whose strings are text, which the serialiser escapes."""
    element = Element(name, {**attributes, **({"class": css} if css else {})})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element
