"""A run's report, in a real browser."""

from pages import NARROW, WIDE, overflows
from playwright.sync_api import expect

BROKEN_WORDS = """cells => cells.flatMap(cell => {
    const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
    while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/[a-z]{2,20}/gi)) {
        range.setStart(walker.currentNode, word.index);
        range.setEnd(walker.currentNode, word.index + word[0].length);
        if (range.getClientRects().length > 1) broken.push(word[0]);
    }
    return broken;
})"""


def test_the_report_opens_with_its_verdict_and_fits_the_window(browser, everything):
    page = browser.new_page(viewport=WIDE)
    page.goto((everything / "report/report.html").as_uri())
    expect(page.locator("h1 + p")).to_contain_text("This model is not good yet: ")
    assert page.locator("h2").all_text_contents()[:4] == ["Verdict", "Samples", "Fluency against coverage", "Scores"]
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    assert not overflows(page, "html, .wide")
    page.set_viewport_size(NARROW)
    assert not overflows(page)
    assert page.locator("td, th").evaluate_all(BROKEN_WORDS) == []
    scales = page.locator("img").evaluate_all("all => all.map(image => image.width / image.naturalWidth)")
    assert min(scales) > 0.55  # at 130 dots an inch, text of 10 points is then 10 pixels high
    page.locator(".wide").evaluate_all("all => all.forEach(box => box.scrollLeft = box.scrollWidth)")
    assert page.locator(".goal td").first.bounding_box()["x"] >= 0
