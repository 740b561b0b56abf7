"""Rendering a self-contained HTML page. All text is escaped."""

import base64
from functools import cache

import jinja2


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode()


@cache
def _environment() -> jinja2.Environment:
    """One environment for the process, so that each template is compiled once."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nlo_core.evaluation.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = percent
    environment.filters["count"] = "{:,}".format
    environment.filters["figure"] = figure
    return environment


def percent(share: float | None) -> str:
    """A share with one decimal. Only all is shown as 100.0%, and only none as 0.0%."""
    if share is None:
        return "n/a"
    shown = f"{share:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(shown, shown) if 0 < share < 1 else shown


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"


def embed(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
