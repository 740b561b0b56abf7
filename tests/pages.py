"""What the tests of pages in a browser share."""

WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 400, "height": 700}


def overflows(page, parts="html"):
    return page.locator(parts).evaluate_all("parts => parts.some(part => part.scrollWidth > part.clientWidth)")
