"""`nlo explore`, in a real browser."""

import http.client
import io
import json
import re
import socket
import threading
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pytest
import torch
import uvicorn
from harness import MARKUP, verdicts
from pages import NARROW, WIDE, overflows
from playwright.sync_api import expect
from processes import watched_nlo

from nlo_core.corpus.shards import sample_rows
from nlo_core.generation.synthesis.saving import save_csv
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.explorer.server import build_app
from ray_jobs.explorer.session import Session
from ray_jobs.explorer.training_text import Filter

SENTENCE, OTHER = "two red cats sang here well", "six old cows hid twice badly"
ON_THE_MAP = 100
expect.set_options(timeout=60_000)


@contextmanager
def served(run):
    """Serve a run from this process, with a map that has only some of its sentences. Yields the address."""
    session = Session(str(run), "cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ray_jobs.explorer.session.REAL_POINTS", ON_THE_MAP)
        patch.setattr("ray_jobs.explorer.session.GENERATED_POINTS", 100)
        session.build_map()
    server = uvicorn.Server(uvicorn.Config(build_app(session, "secret"), log_level="critical", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token=secret"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def address(labelled):
    with served(labelled) as found, pytest.MonkeyPatch.context() as patch:
        # Every second point counts as missed, since this generator may miss none.
        patch.setattr("ray_jobs.explorer.session.missed", lambda real, _: torch.arange(len(real)).numpy() % 2 == 0)
        yield found


@contextmanager
def opened(browser, address):
    """The page once its map is drawn. It must raise no error, and ask for nothing from elsewhere."""
    page, problems, asked = browser.new_page(viewport=WIDE, has_touch=True), [], set()
    page.on("pageerror", problems.append)
    page.on("request", lambda request: asked.add(request.url))
    page.goto(address)
    expect(page.locator("#find .result")).to_contain_text("generated")
    yield page
    assert not problems
    assert all(address.partition("?")[0] in each or each.startswith("data:") for each in asked)
    page.close()


@pytest.fixture(scope="module")
def shared_page(browser, address):
    with opened(browser, address) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """Loading takes seconds, so tests share the page. Each gets it wide, with its forms and zoom reset."""
    shared_page.set_viewport_size(WIDE)
    shared_page.evaluate(
        "for (const form of document.forms) form.reset(), form.dispatchEvent(new Event('input', {bubbles: true}))"
    )
    shared_page.click("text=Reset")
    expect(shared_page.locator("#find .result")).to_contain_text(re.compile(r"^\d+ training and 100 generated"))
    return shared_page


def submit(page, panel, **fields):
    for name, value in fields.items():
        page.fill(f"#{panel} [name={name}]", str(value))
    page.locator(f"#{panel} form button").first.click()


def view(page):
    """The ranges of the map's two axes."""
    return page.evaluate("['xaxis', 'yaxis'].map(axis => document.getElementById('map').layout[axis].range)")


def span(page):
    low, high = view(page)[0]
    return high - low


def training_rows(run):
    corpus = RunFolder(Location.parse(run)).plan({}).corpus.folder
    return sample_rows(corpus, "train", ["text", "label"], 10_000, 0).to_pylist()


@pytest.mark.parametrize("size", [WIDE, NARROW], ids=["wide", "narrow"])
def test_a_click_on_the_map_is_answered_in_view(page, size):
    page.set_viewport_size({"width": size["width"], "height": 450})
    for choose in (lambda: page.tap("#map", position={"x": 30, "y": 30}), lambda: page.press("#map", "Enter")):
        page.locator("#download").scroll_into_view_if_needed()
        with page.expect_response("**/api/decode"):
            choose()
        expect(page.locator("#decode li")).to_have_count(5)
        expect(page.locator("#decode .written")).to_be_in_viewport()
    page.locator("#download").scroll_into_view_if_needed()
    page.route("**/api/decode", lambda route: route.abort(), times=1)
    page.click("#map")
    expect(page.locator("#decode .error")).to_be_in_viewport()
    expect(page.locator("#decode .result")).to_be_empty()
    assert not overflows(page)


def test_the_map_zooms_by_key_button_and_pinch(page):
    whole = span(page)
    page.press("#map", "+")
    page.get_by_label("Zoom in").tap()
    assert span(page) == pytest.approx(0.49 * whole)
    page.click("text=Reset")
    assert span(page) == pytest.approx(whole)
    asked = []
    page.on("request", note := lambda request: asked.append(request.url))
    screen = page.context.new_cdp_session(page)
    for event, gap in [("touchStart", 50), ("touchMove", 75), ("touchMove", 100), ("touchEnd", None)]:
        fingers = [{"x": 300 + side * gap, "y": 400} for side in (-1, 1) if gap]
        screen.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": fingers})
    assert span(page) == pytest.approx(whole / 2)
    page.remove_listener("request", note)
    assert not asked


def test_a_typed_sentences_mark_is_brought_into_view(page):
    page.evaluate("Plotly.relayout('map', {'xaxis.range': [50, 51], 'yaxis.range': [50, 51]}).then(() => {})")
    submit(page, "read", sentence=SENTENCE)
    expect(page.locator("#read .result")).to_contain_text("similarity of")
    ring = page.evaluate("document.getElementById('map').layout.shapes[0]")
    assert all(low < ring[key] < high for key, (low, high) in zip(("xanchor", "yanchor"), view(page), strict=True))
    assert span(page) == pytest.approx(1)


def test_search_counts_all_training_sentences_under_the_ticks_and_the_label(page, labelled):
    rows, found = training_rows(labelled), page.locator("#find .result")
    owls = [row for row in rows if "owls" in row["text"]]
    expect(found).to_contain_text(f"The map has {ON_THE_MAP} of those")
    page.fill("[name=query]", "OWLS")
    expect(found).to_contain_text(re.compile(rf"^{len(owls)} of {len(rows)} training and \d+ of 100 generated"))
    page.uncheck("[name=generated]")
    page.select_option("#find [name=label]", "badly")
    expect(found).to_contain_text(f"{sum(row['label'] == 'badly' for row in owls)} of {len(rows)} training sentences")
    expect(found.locator("li")).to_have_text([re.compile("owls.* training, badly")] * 5)
    x, y = page.evaluate(
        """() => { const plot = document.getElementById('map'), box = plot.getBoundingClientRect();
        const {x: [x], y: [y]} = plot.data[1], {xaxis, yaxis} = plot.layout;
        const share = (at, {range: [low, high]}) => (at - low) / (high - low);
        return [box.left + box.width * share(x, xaxis), box.bottom - box.height * share(y, yaxis)] }"""
    )
    page.mouse.move(x, y, steps=3)
    expect(page.locator("#tooltip")).to_contain_text("owls")
    page.mouse.down()
    page.mouse.move(WIDE["width"] - 5, y, steps=5)
    page.mouse.up()
    expect(page.locator("#tooltip")).to_be_hidden(timeout=2000)
    page.uncheck("[name=training]")
    page.check("[name=generated]")
    page.fill("[name=query]", "badly")
    expect(found.locator("li")).to_have_text([re.compile("generated, badly")] * 5)


@pytest.mark.parametrize(
    ("query", "rows"),
    [("hat", [0, 2]), ("HAT.", [0]), ("a hat", [0]), ("caf", []), ("café", [3]), ("(é", [3]), ("猫", [4]), (".*", [])],
)
def test_the_search_finds_whole_words(query, rows):
    texts = ["It is a hat.", "That hatter chats.", "hat_size", "Un café (é)", "庭で猫が寝る"]
    assert Filter(query, None).rows(pa.table({"text": texts})).tolist() == rows


def test_refused_input_leaves_nothing_of_the_last_answer_on_the_map(page):
    def drawn():
        return page.evaluate("(plot => [plot.data[1].x.length, plot.layout.shapes?.length ?? 0])(window.map)")

    page.fill("[name=query]", "owls")
    expect(page.locator("#find .result")).to_contain_text("match")
    submit(page, "read", sentence=SENTENCE)
    expect(page.locator("#read .result")).to_contain_text("similarity of")
    assert all(drawn())
    page.fill("[name=query]", "owls " * 300)
    submit(page, "read", sentence=" ")
    expect(page.locator("#find .error, #read .error")).to_have_count(2)
    assert drawn() == [0, 0]


def test_the_rings_are_only_around_points_that_are_shown(page):
    def rings_and_points():
        return page.evaluate("[3, 1].map(trace => document.getElementById('map').data[trace].customdata)")

    page.check("[name=missed]")
    page.select_option("#find [name=label]", "badly")
    expect(page.locator("#find .result")).to_contain_text("match")
    rings, points = rings_and_points()
    assert rings == [row for row in points if row % 2 == 0]
    page.uncheck("[name=training]")
    expect(page.locator("#find .result")).to_contain_text(re.compile(r"^\d+ of 100 generated"))
    assert rings_and_points() == [[], []]


def test_the_nearest_sentence_may_be_off_the_map(page, labelled):
    on_the_map = page.evaluate("import('./dom.js').then(({call}) => call('points'))")["texts"]
    text = next(row["text"] for row in training_rows(labelled) if row["text"] not in on_the_map)
    submit(page, "read", sentence=text)
    expect(page.locator("#read ul").last).to_contain_text(f"{text} 1.00")


def test_a_result_belongs_to_what_was_asked(page):
    submit(page, "read", sentence=SENTENCE, distance=0.1)
    near = page.locator("#read ul").first.text_content()
    submit(page, "read", distance=0.9)
    expect(page.locator("#read h3")).to_have_text(
        [re.compile(end) for end in ("distance 0.1", "distance 0.9", "^Near")]
    )
    expect(page.locator("#read ul").first).to_have_text(near)
    page.route("**/api/read", lambda route: route.abort(), times=1)
    submit(page, "read")
    expect(page.locator("#read .error")).to_contain_text("does not answer")
    expect(page.locator("#read .result")).to_be_empty()

    submit(page, "between", start=SENTENCE, end=OTHER)
    expect(page.locator("#between .written")).to_contain_text("well")
    page.keyboard.press("End")
    expect(page.locator("#between .written")).to_contain_text("badly")
    page.fill("[name=end]", "  ")
    expect(page.locator("#between [type=range]")).to_have_count(0)
    assert not page.evaluate("document.getElementById('map').layout.shapes?.length")
    submit(page, "between")
    expect(page.locator("#between .error")).to_have_text("Type a sentence first.")


def test_text_that_cannot_be_read_is_not_passed_off_as_read(page):
    page.fill("#read [name=sentence]", "")
    page.keyboard.insert_text("cats " * 5000)
    submit(page, "read")
    expect(page.locator("#read .error")).to_contain_text("has 25,000 characters")
    submit(page, "read", sentence="猫が好きです")
    expect(page.locator("#read .warning")).to_contain_text("knows none of the words")
    expect(page.locator("#read .result")).not_to_contain_text("similarity")
    submit(page, "between", start=SENTENCE, end="cats " * 100)
    expect(page.locator("#between .warning")).to_contain_text("longer than any sentence")


def test_a_sentence_is_recovered_from_its_vector_and_a_search_can_be_stopped(page):
    def searching():
        return [thread for thread in threading.enumerate() if thread.name == "search by edits"]

    page.uncheck("[name=guesses]")
    submit(page, "recover", sentence="swam here well", budget="1e3")
    expect(page.locator("#recover .result")).to_contain_text("Exact after")
    expect(page.locator("#recover .written")).to_have_text("swam here well")
    expect(page.locator("#recover li").first).to_be_visible()

    too_long = " ".join(verdicts(12))
    submit(page, "recover", sentence=too_long, budget=100)
    expect(page.locator("#recover .result")).to_contain_text(re.compile(r"Not exact.* of 100 encoder calls"))
    submit(page, "recover", budget=100_000)
    expect(page.locator("#recover .result")).to_contain_text("The best guess so far")
    submit(page, "sample")
    expect(page.locator("#sample .result input")).to_have_count(10)
    (thread,) = searching()
    page.click("#stop")
    thread.join(10)
    assert not searching()
    expect(page.locator("#recover .status")).to_have_text("Stopped before the end.")
    expect(page.locator("#recover .result")).to_contain_text("The best guess so far")
    submit(page, "recover", sentence=" ")
    expect(page.locator("#recover .error")).to_have_text("Type a sentence first.")


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return download.value.path().read_bytes()


def as_nlo_saves(rows):
    columns = ["text", "label"] if rows[0]["label"] else ["text"]
    save_csv(stream := io.BytesIO(), dict.fromkeys(columns, ""), [rows])
    return stream.getvalue()


def test_kept_samples_outlast_the_page_and_the_server(browser, labelled):
    with ExitStack() as server, opened(browser, server.enter_context(served(labelled))) as page:
        page.select_option("#sample [name=label]", "badly")
        submit(page, "sample", count=7, temperature=1.2)
        boxes = page.locator("#sample .result input")
        expect(boxes).to_have_count(7)
        rows = [json.loads(value) for value in dict.fromkeys(box.get_attribute("value") for box in boxes.all())]
        for box in boxes.all():
            box.check()
        boxes.first.press("Enter")
        expect(page.locator("#sample .result :checked")).to_have_count(7)
        expect(page.locator("#kept input")).to_have_count(len(rows))

        page.goto("about:blank")
        page.go_back()
        expect(page.locator("#kept summary")).to_have_text(f"{len(rows)} kept")
        expect(page.locator("[name=temperature]")).to_have_value("1.2")
        expect(page.locator("#sample output")).to_have_text("1.2")

        page.goto(page.url.replace("token=secret", "token=of-an-earlier-server"))
        expect(page.locator("#building")).to_contain_text("lacks the server's token")
        server.close()
        submit(page, "sample")
        expect(page.locator("#sample .error")).to_contain_text("does not answer")
        assert downloaded(page) == as_nlo_saves(rows)

        page.click("#clear")
        expect(page.locator("#kept summary")).to_have_text("0 kept")
        page.locator("#kept input").first.check()
        assert downloaded(page) == as_nlo_saves(rows[:1])


def test_the_pages_csv_is_the_one_that_nlo_writes(page):
    texts = ["-1", "+x", "'@a", "\uff1dA1", 'say "no", twice', "é 猫", MARKUP]
    rows = [{"text": text, "label": label} for text, label in zip(texts, ["-1", "-x", "+2.5", *texts[3:]], strict=True)]
    page.route("**/api/sample", lambda route: route.fulfill(json={"rows": rows}), times=1)
    submit(page, "sample")
    expect(page.locator("#sample .result input")).to_have_count(len(rows))
    for box in page.locator("#sample .result input").all():
        box.check()
    submit(page, "sample", count=100)
    assert downloaded(page) == as_nlo_saves(rows)
    expect(page.locator("#sample .result input")).to_have_count(100)


def test_a_model_with_no_labels_no_encoder_and_markup_in_its_text(browser, without_encoder):
    with served(without_encoder) as address, opened(browser, address) as page:
        page.set_viewport_size(NARROW)
        expect(page.locator("#lacks")).to_contain_text(re.compile("without labels.*ready-made vectors"))
        for hidden in ("#sample [name=label]", "#read", "#recover", "#between"):
            expect(page.locator(hidden)).to_be_hidden()
        page.fill("[name=query]", "<img")
        page.locator("#find li button").first.click()
        expect(page.locator("#decode li").first).to_contain_text(MARKUP)
        submit(page, "sample", count=1, temperature=0)
        page.check("#sample .result input")
        assert downloaded(page).decode("utf-8-sig").startswith("text\r\n\"'=1+1 <img")
        assert (page.title(), page.locator("img").count()) == ("nlo explorer", 0)
        assert not overflows(page)


def test_the_command_serves_a_bare_model_only_to_those_with_its_token(browser, trained, tmp_path):
    with watched_nlo(tmp_path, "explore", trained / "model") as running:
        ((host, token),) = running.until(lambda: re.findall(r"//(127.0.0.1:\d+)/\?token=(\S+)", running.out), every=0.1)
        (page := browser.new_page()).route("**/plotly.js", lambda route: route.abort())
        page.goto(f"http://{host}/")
        expect(page.locator("#building")).to_contain_text("Open the one that nlo explore printed")
        page.goto(f"http://{host}/?token={token}")
        expect(page.locator("#lacks")).to_contain_text(re.compile("without labels.*bare model folder"))
        expect(page.locator("#read")).to_be_visible()
        page.close()
        running.look()
        running.assert_kept_to_loopback()
        running.press_ctrl_c()
        assert "Traceback" not in running.finish().err


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Authorization": ""}, 403),
        ({"Authorization": "Bearer sécret"}, 403),
        ({"Host": "elsewhere.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Length": "99999999"}, 413),
    ],
)
def test_other_users_other_sites_and_large_requests_are_refused(address, headers, status):
    connection = http.client.HTTPConnection(address.split("/")[2], timeout=120)
    usual = {"Content-Type": "application/json", "Authorization": "Bearer secret"}
    connection.request("POST", "/api/sample", '{"count": 1, "temperature": 1}', usual | headers)
    assert connection.getresponse().status == status
