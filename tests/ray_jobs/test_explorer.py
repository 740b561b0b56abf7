"""`nlo explore`, and the report, in a real browser."""

import csv
import http.client
import re
import shutil

import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from processes import watched_nlo

from nlo_core.evaluation.projection import Projection, missed, vector_at

MARKUP = '=1+1 <img src=x onerror="document.title=`broken`">'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def server(labelled, tmp_path_factory):
    with watched_nlo(tmp_path_factory.mktemp("explore"), "explore", labelled) as running:
        (running.host,) = running.until(lambda: re.findall(r"http://(127.0.0.1:\d+)/", running.out), every=0.1)
        yield running
        running.look()
        running.assert_kept_to_loopback()
        running.press_ctrl_c()
        assert "Traceback" not in running.finish().err


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, "--enable-unsafe-swiftshader"])


@pytest.fixture(scope="module")
def page(browser, server):
    page, problems, addresses = browser.new_page(viewport={"width": 1200, "height": 800}), [], set()
    page.on("pageerror", problems.append)
    page.on("request", lambda request: addresses.add(request.url))
    page.goto(f"http://{server.host}/")
    expect(page.locator("#building")).to_be_hidden()
    yield page
    assert not problems
    assert all(server.host in address or address.startswith("data:") for address in addresses)


def overflows(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.wide')].some(e => e.scrollWidth > e.clientWidth)"
    )


def test_a_click_and_a_key_decode_on_the_map(page):
    expect(page.locator("#count")).to_contain_text("training and 2,000 generated")
    for choose in (
        lambda: page.locator("#map").click(position={"x": 30, "y": 30}),
        lambda: page.locator("#map").press("Enter"),
    ):
        page.locator("#map").press("ArrowRight")
        with page.expect_response("**/api/decode") as answer:
            choose()
        expect(page.locator("#clicked .written")).to_have_text(answer.value.json()["text"])
        expect(page.locator("#clicked li")).to_have_count(5)
    width = "(([low, high]) => high - low)(document.getElementById('map').layout.xaxis.range)"
    before = page.evaluate(width)
    page.locator("#map").press("+")
    assert page.evaluate(width) == pytest.approx(0.7 * before)
    page.locator("#map").press("0")


def test_search_finds_sentences_and_hovering_shows_them(page):
    page.fill("#search", "OWLS sang")
    expect(page.locator("#matches li").first).to_contain_text("owls sang")
    x, y = page.evaluate(
        """() => { const plot = document.getElementById('map'), box = plot.getBoundingClientRect();
        const {x: [x], y: [y]} = plot.data[1], {xaxis, yaxis} = plot.layout;
        const share = (at, {range: [low, high]}) => (at - low) / (high - low);
        return [box.left + box.width * share(x, xaxis), box.bottom - box.height * share(y, yaxis)] }"""
    )
    page.mouse.move(x, y, steps=3)
    expect(page.locator("#tooltip")).to_contain_text("owls sang")
    page.fill("#search", "")


def test_sentences_are_read_and_joined_and_errors_show_in_place(page):
    page.fill("[name=sentence]", "  ")
    page.press("[name=sentence]", "Enter")
    expect(page.locator("#read .error")).to_have_text("Type a sentence first.")
    page.fill("[name=sentence]", "two red cats sang here well")
    page.press("[name=sentence]", "Enter")
    expect(page.locator("#read .result")).to_contain_text(re.compile("similarity of .*Paraphrases"))
    page.fill("[name=start]", "two red cats sang here well")
    page.fill("[name=end]", "six old cows hid twice badly")
    page.press("[name=end]", "Enter")
    expect(page.locator("#between .written")).to_contain_text("well")
    page.keyboard.press("End")
    expect(page.locator("#between .written")).to_contain_text("badly")


def test_kept_samples_are_downloaded_and_text_stays_text(page):
    def with_markup(route):
        rows = route.fetch().json()["rows"]
        route.fulfill(json={"rows": [rows[0] | {"text": MARKUP}, *rows[1:]]})

    page.route("**/api/sample", with_markup)
    page.select_option("[name=label]", "badly")
    page.click("#sample .controls button")
    for row in (0, 2):
        page.locator("#sample .result input").nth(row).check()
    expect(page.locator("#sample .result label").first).to_contain_text(MARKUP)
    with page.expect_download() as download:
        page.click("#download")
    first, second = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (first["text"], second["label"], page.title()) == (f"'{MARKUP}", "badly", "nlo explorer")


def test_it_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("document.querySelector('#map svg').clientWidth < 380")
    assert not overflows(page)


def test_what_a_model_cannot_do_is_hidden_with_the_reason(browser, trained, tmp_path):
    from fastapi.testclient import TestClient

    from ray_jobs.explorer.server import build_app
    from ray_jobs.explorer.session import Session

    client = TestClient(build_app(Session(str(trained / "model"), "cpu")), base_url="http://localhost:1")

    def answer(route):
        found = client.get(route.request.url)
        route.fulfill(body=found.content, content_type=found.headers["content-type"])

    (page := browser.new_page()).route("**/*", answer)
    page.goto("http://localhost:1/")
    expect(page.locator("#lacks")).to_contain_text(re.compile("without labels.*bare model folder"))
    expect(page.locator("[name=label]")).to_be_hidden()
    expect(page.locator("#read")).to_be_visible()
    page.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Length": "99999999"}, 413),
    ],
)
def test_other_sites_and_large_requests_are_refused(server, headers, status):
    connection = http.client.HTTPConnection(server.host, timeout=120)
    connection.request(
        "POST", "/api/sample", '{"count": 1, "temperature": 1}', {"Content-Type": "application/json"} | headers
    )
    assert connection.getresponse().status == status


def test_the_report_opens_with_its_verdict_and_fits_the_window(browser, everything):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.goto((everything / "report/report.html").as_uri())
    assert page.locator("h2").all_text_contents()[:4] == ["Verdict", "Samples", "Fluency against coverage", "Scores"]
    page.get_by_text("Finer measures").click()
    assert not overflows(page)


def test_the_map_keeps_clusters_apart_and_shows_the_one_that_was_missed():
    torch.manual_seed(0)
    centres = 5 * torch.randn(3, 16)
    real, generated = centres.repeat(100, 1) + torch.randn(300, 16), centres[:2].repeat(50, 1) + torch.randn(100, 16)
    projection = Projection(torch.cat([real, generated]))
    places = projection.place(real)
    lost = missed(places, projection.place(generated)).reshape(100, 3).mean(0)
    assert lost[2] > 0.9 > 0.1 > lost[:2].max()
    assert (vector_at(tuple(places[7]), places, real) - real[7]).norm() < 0.1
