// A link to a folded table or claim opens its fold. Some browsers do that for a click, and none on a reload.
function revealTarget() {
  const target = document.querySelector(":target");
  if (!target?.closest("details")) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  target.scrollIntoView({ behavior: "instant" });
}
addEventListener("load", revealTarget);
addEventListener("hashchange", revealTarget);

// Above a table that is wider than the screen, name the columns that do not fit. book.css shows the text.
const signposts = new ResizeObserver((entries) => {
  for (const { target: frame } of entries) {
    const edge = frame.getBoundingClientRect().right - frame.scrollLeft + 2;
    const beyond = [...frame.querySelectorAll("thead th")]
      .filter((heading) => heading.getBoundingClientRect().right > edge)
      .map((heading) => heading.innerText.replace(/\s+/g, " "));
    const names = beyond.length > 4 ? [...beyond.slice(0, 4), "…"] : beyond;
    frame.previousElementSibling.dataset.beyond = names.join(", ");
  }
});
document.querySelectorAll(".results .heading + .wide").forEach((frame) => signposts.observe(frame));

// A search result's excerpt is prose. Sphinx has no setting that leaves out code and the theme's buttons.
if (typeof Search !== "undefined") {
  const textOf = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const notProse = ".highlight, details.hide, .math, .onlyprint, .bd-header-article, .bd-sidebar-secondary";
    page.querySelectorAll(notProse).forEach((element) => element.remove());
    return textOf(page.documentElement.outerHTML, anchor);
  };
}
