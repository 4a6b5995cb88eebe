"""Opens a built book in headless Chromium, as a reader would, and lists what is wrong with it."""

import shutil
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = (1280, 375)  # a laptop and a phone
_INSPECT = """async () => {
    await window.MathJax?.startup?.promise;
    const all = query => [...document.querySelectorAll(query)];
    const top = each => each.getBoundingClientRect().top;
    const answer = all("article > section > .cell .answer")[0];
    const main = answer && all(".plot, .results:not(details *)").find(each => top(each) > top(answer));
    const folds = all("details.hide").filter(each => main && top(each) < top(main));
    const shown = all(".cell_input:not(details *)").filter(each => main && top(each) < top(main));
    const codeInOpening = shown.length ? [] : folds;  // a tutorial shows its code as it goes
    all("details").forEach(each => each.open = true);
    return {
        "fold in the opening": codeInOpening.map(each => each.textContent.trim().slice(0, 80)),
        "small code": all("article pre").filter(each => parseFloat(getComputedStyle(each).fontSize) < 13)
            .map(each => each.textContent.slice(0, 80)),
        "no list of contents": all(".bd-sidebar-secondary:has(a)").filter(each => !each.offsetWidth)
            .map(each => each.id),
        "broken image": all("img").filter(each => !each.naturalWidth).map(each => each.src.slice(0, 80)),
        "maths not rendered": all(".math")
            .filter(each => !each.querySelector("mjx-container") || each.querySelector("mjx-merror"))
            .map(each => each.textContent),
        "hidden column": all(".results .wide:has(th:nth-child(7))")
            .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.parentElement.id),
        "answer below the code": answer && all(".cell_input").some(each => top(each) < top(answer))
            ? [answer.textContent] : [],
    };
}"""

# WCAG's ratio, on the colour that all the translucent backgrounds under a text add up to.
_LOW_CONTRAST = """theme => {
    document.documentElement.dataset.theme = theme;
    document.getAnimations().forEach(each => each.finish());
    const channels = colour => [...colour.match(/[\\d.]+/g).map(Number), 1];
    const behind = each => {
        if (!each) return [255, 255, 255];
        const own = channels(getComputedStyle(each).backgroundColor);
        return behind(each.parentElement).map((under, at) => own[at] * own[3] + under * (1 - own[3]));
    };
    const linear = value => value <= 10.31 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const texts = document.querySelectorAll(":is(.results, .claim, .answer, table) :is(a, small, .verdict)");
    return [...texts].filter(each => {
        const ratio = light(channels(getComputedStyle(each).color)) / light(behind(each));
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map(each => `${theme}: ${each.textContent}`);
}"""


@contextmanager
def _chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def first_results(site, queries):
    """Where the book's search leads first, from its folder of pages."""
    found = []
    with _chromium() as browser:
        page = browser.new_page()
        for query in queries:
            page.goto(f"{(site / 'search.html').as_uri()}?q={quote(query)}")
            found.append(page.locator("ul.search li a").first.get_attribute("href").removeprefix("book/"))
    return found


def searched_text(site, path):
    """The text of a page from which the search takes its excerpts."""
    with _chromium() as browser:
        page = browser.new_page()
        page.goto((site / "search.html").as_uri())
        return page.evaluate("html => Search.htmlToText(html)", path.read_text("utf-8"))


def shows_after_reload(path, anchor):
    with _chromium() as browser:
        page = browser.new_page()
        page.goto(f"{path.as_uri()}#{anchor}")
        page.reload()
        return page.locator(f"#{anchor}").is_visible()


def problems(site, pages):
    found = []
    with _chromium() as browser:
        for path in pages:
            found += [f"{path.relative_to(site)}: {kind}: {what}" for kind, what in _visit(browser, path)]
    return found


def _visit(browser, path):
    page, found = browser.new_page(viewport={"width": WIDTHS[0], "height": 800}), []

    def refuse(route):
        found.append(("remote request", route.request.url))
        route.abort()

    page.route(lambda address: address.startswith("http"), refuse)
    page.goto(path.as_uri())
    seen = page.evaluate(_INSPECT)
    found += [(kind, what) for kind, items in seen.items() for what in items]
    for theme in ("dark", "light"):
        found += [("low contrast", text) for text in page.evaluate(_LOW_CONTRAST, theme)]
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        if (wide := page.evaluate("document.documentElement.scrollWidth")) > width:
            found.append(("scrolls sideways", f"{wide} px in a window of {width}"))
    page.close()
    return found
