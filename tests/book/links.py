"""Checks that SUMMARY.md lists every page, and that each link of the built book and of the README leads somewhere.

A link that leaves docs/ must name a file or a folder of the repository. Links to other sites are not followed.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
SUMMARY = DOCS / "SUMMARY.md"
BOOK = ROOT / "target/book"


class BuiltPage(HTMLParser):
    """The anchors and links of a page's own text, without the navigation around it."""

    def __init__(self, source: Path) -> None:
        super().__init__()
        self.anchors: set[str] = set()
        self.links: list[str] = []
        html = (BOOK / source.relative_to(DOCS)).with_suffix(".html").read_text()
        self.feed(html.partition("<main>")[2].partition("</main>")[0])

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value is not None and name == "id":
                self.anchors.add(value)
            elif value is not None and name in ("href", "src"):
                self.links.append(re.sub(r"\.html(?=#|$)", ".md", value))


def prose(file: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```$", "", file.read_text())


def written_links(file: Path) -> list[str]:
    return re.findall(r"\]\(([^)\s]+)\)", prose(file))


@cache
def chapters() -> dict[Path, BuiltPage]:
    return {DOCS / link: BuiltPage(DOCS / link) for link in written_links(SUMMARY)}


def anchors(file: Path) -> set[str]:
    if file in chapters():
        return chapters()[file].anchors
    headings = re.findall(r"(?m)^#+ (.*)", prose(file)) if file.suffix == ".md" else []
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def fault_of(page: Path, link: str) -> str | None:
    address = urlsplit(link)
    if address.scheme:
        return None
    target = (page.parent / unquote(address.path)).resolve() if address.path else page
    if not target.is_relative_to(ROOT) or not target.exists():
        return "leads to no file of the repository"
    if page in chapters() and target.is_relative_to(DOCS) and (target.is_dir() or target == SUMMARY):
        return "leads to no page of the book"
    if address.fragment and unquote(address.fragment) not in anchors(target):
        return "leads to no heading"
    return None


def faults() -> Iterator[str]:
    for page in sorted(set(DOCS.rglob("*.md")) - {SUMMARY, *chapters()}):
        yield f"{page.relative_to(ROOT)} is not in docs/SUMMARY.md"
    links = {page: built.links for page, built in chapters().items()}
    links[ROOT / "README.md"] = written_links(ROOT / "README.md")
    for page, its_links in links.items():
        for link in its_links:
            if fault := fault_of(page, link):
                yield f"{page.relative_to(ROOT)}: {link} {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
