"""Follows the links of a built book, without a browser."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

# Whole numbers are counts, years and sizes. The 5.2 of "section 5.2" is no result, nor is a version.
_RESULT = re.compile(r"(?<![Ss]ection )(?<![\w.])\d[\d,]*\.\d+(?!\.?\d)")


@cache
def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def broken(site):
    """Each link, image or script of any page that leads to no file, to no anchor, or to one of two."""
    problems = []
    for path in sorted(site.rglob("*.html")):
        if "_static" in path.parts:  # the theme's templates
            continue
        addresses = {tag.get("href") or tag.get("src") or "" for tag in read(path).select("[href], [src]")}
        for address in sorted(address for address in addresses if not urlsplit(address).scheme):
            file, anchor = _target(path, address)
            if not file.exists() or (anchor and _anchors(file)[anchor] != 1):
                problems.append(f"{path.relative_to(site)}: {address}")
    return problems


def unsupported_numbers(path):
    """Each result in a page's sentences that is not a link to a table or claim which shows it, sign aside."""
    problems = []
    for sentence in read(path).select(".finding, .answer"):
        for text in sentence.find_all(string=_RESULT):
            link = text.find_parent("a")
            shown = _numbers_at(*_target(path, link["href"])) if link else []
            where = f"is not at {link['href']}" if link else "is no link"
            problems += [f"{path.name}: {n} {where}" for n in _RESULT.findall(text) if n not in shown]
    return problems


def _target(page, address):
    parts = urlsplit(address)
    file = Path(page.parent, unquote(parts.path)).resolve() if parts.path else page
    return file, unquote(parts.fragment)


@cache
def _anchors(path):
    return Counter(tag["id"] for tag in read(path).select("[id]"))


def _numbers_at(file, anchor):
    target = read(file).find(id=anchor) if file.is_file() else None
    if target is None:
        return []
    claim = target if "claim" in target.get("class", ()) else target.find_parent(class_="claim")
    evidence = [claim] if claim else target.select("table")
    return _RESULT.findall(" ".join(each.get_text(" ") for each in evidence))
