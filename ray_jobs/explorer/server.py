"""The explorer's routes, and the checks that keep other sites and other users from calling them."""

import asyncio
import json
import secrets
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import AfterValidator, BaseModel, Field

from nlo_core.errors import NloError, last_line
from ray_jobs.explorer.session import Json, Session

MAX_BYTES, MAX_CHARACTERS = 2_000_000, 1000
_OWN_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    # Plotly compiles its WebGL programs with eval, and styles its elements inline.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; connect-src 'self'; "
        "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _short_enough(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise NloError(f"That text has {len(text):,} characters, and this page takes {MAX_CHARACTERS:,}. Shorten it.")
    return text


Text = Annotated[str, AfterValidator(_short_enough)]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class Place(BaseModel):
    x: Coordinate
    y: Coordinate


class Reading(BaseModel):
    sentence: Text
    distance: Annotated[float, Field(ge=0, le=2)]


class Ends(BaseModel):
    start: Text
    end: Text


class Recovering(BaseModel):
    sentence: Text
    budget: int
    guesses: bool = False


class Sampling(BaseModel):
    count: Annotated[int, Field(ge=1, le=100)]
    temperature: Annotated[float, Field(ge=0, le=2)]
    label: Text | None = None


class Search(BaseModel):
    query: Text
    label: Text | None = None
    training: bool = False
    generated: bool = False


def refusal(request: Request, token: str) -> Response | None:
    """A page elsewhere can make a browser call loopback, or point its own name there. The port is free, for tunnels.

    Other users of the machine can reach the port too, so all that comes from the run needs the token. It travels in
    a header, because a browser would send a cookie to every port of the host.
    """
    headers, host = request.headers, request.headers.get("host", "")
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host) not in _OWN_HOSTS:
        return _error("This page answers only at 127.0.0.1 or localhost.", 403)
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.url.path != "/"
    if foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
        return _error("Another site may not call this page.", 403)
    offered = headers.get("authorization", "").encode()
    if request.url.path.startswith("/api/") and not secrets.compare_digest(offered, f"Bearer {token}".encode()):
        return _error("This address lacks the server's token. Open the one that nlo explore printed.", 403)
    if request.method == "POST":
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BYTES:
            return _error(f"A request must state its length, and may hold {MAX_BYTES:,} bytes at most.", 413)
        if headers.get("content-type", "").partition(";")[0] != "application/json":
            return _error("A request must be JSON.", 415)
    return None


def build_app(session: Session, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = refusal(request, token) or await answer(request)
        except Exception as error:  # the page shows it in place, and the server goes on
            response = _error(_explained(error), 400 if isinstance(error, NloError) else 500)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(RequestValidationError)
    def explain(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return _error(f"{problem['loc'][-1]}: {problem['msg']}.", 400)

    @app.get("/api/about")
    def about() -> Json:
        return session.about()

    @app.get("/api/points")
    def points() -> Response:
        return JSONResponse(session.points())

    @app.post("/api/decode")
    def decode(place: Place) -> Json:
        return session.decode_at(place.x, place.y)

    @app.post("/api/read")
    def read(asked: Reading) -> Json:
        return session.read(asked.sentence, asked.distance)

    @app.post("/api/between")
    def between(ends: Ends) -> Json:
        return session.between(ends.start, ends.end)

    @app.post("/api/recover")
    def recover(asked: Recovering) -> Response:
        work = partial(session.recover, asked.sentence, asked.budget, asked.guesses)
        return StreamingResponse(_json_lines(work), media_type="application/x-ndjson")

    @app.post("/api/sample")
    def sample(asked: Sampling) -> Json:
        return session.sample(asked.count, asked.label, asked.temperature)

    @app.post("/api/find")
    def find(asked: Search) -> Response:
        return JSONResponse(session.find(asked.query, asked.label, asked.training, asked.generated))

    @app.get("/plotly.js")
    def plotly() -> Response:
        return FileResponse(str(resources.files("plotly") / "package_data" / "plotly.min.js"))

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


async def _json_lines(work: Callable[[Callable[[Json], bool]], None]) -> AsyncIterator[str]:
    """Run `work` on a thread, and yield each answer that it tells. Telling returns true once the page has hung up."""
    loop, answers, hung_up = asyncio.get_running_loop(), asyncio.Queue[Json | None](), threading.Event()

    def tell(answer: Json | None) -> bool:
        if not hung_up.is_set():
            loop.call_soon_threadsafe(answers.put_nowait, answer)
        return hung_up.is_set()

    def run() -> None:
        try:
            work(tell)
        except Exception as error:  # the response has begun, so the error is its last line
            tell({"error": _explained(error)})
        tell(None)

    threading.Thread(target=run, name="search by edits", daemon=True).start()
    try:
        while answer := await answers.get():
            yield json.dumps(answer) + "\n"
    finally:
        hung_up.set()


def _explained(error: Exception) -> str:
    return str(error) if isinstance(error, NloError) else f"That failed: {last_line(error)}"


def _error(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status)
