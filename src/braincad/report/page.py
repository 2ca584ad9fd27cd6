"""Templates become pages that open offline, and in which users' text stays text."""

import base64
from functools import cache
from typing import Any

import jinja2

from braincad.report import wording
from braincad.version import VERSION


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def data_uri(content: str | bytes) -> str:
    """An SVG text, or the bytes of a PNG or JPEG, as the `src` of an image."""
    if isinstance(content, str):
        kind, content = "svg+xml", content.encode()
    else:
        kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("braincad.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = VERSION
    environment.filters.update(
        data_uri=data_uri,
        percent=wording.percent,
        duration=wording.duration,
        count="{:,}".format,
        sentence=wording.sentence,
    )
    return environment
