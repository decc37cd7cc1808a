"""The page around the results. It marks their parts, so that a command can replace its own."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from .. import __version__
from .columns import for_display

_TEMPLATES = Environment(
    loader=PackageLoader("markerboost._report"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
_TEMPLATES.globals["version"] = __version__
_TEMPLATES.filters["for_display"] = for_display
_TEMPLATES.filters["number"] = "{:,.0f}".format
_TEMPLATES.filters["percent"] = "{:.0%}".format
# Users' text is escaped, so it cannot imitate a mark.
_MARKED = re.compile(r"<!--markerboost (\w+) (\w+)-->(.*?)<!--/markerboost-->", re.DOTALL)


class Part(NamedTuple):
    """The HTML of one result, by its place on the page."""

    title: Markup
    body: Markup
    settings: Markup
    methods: Markup


def render_part(template: str, values: dict[str, Any]) -> Part:
    """From a template that sets `title`, `body` and `methods`."""
    module: Any = _TEMPLATES.get_template(template).make_module(values)
    macros: Any = _TEMPLATES.get_template("macros.html").module
    settings = values["settings"]
    body = macros.origin(settings) + module.body
    methods = Markup(" ").join(module.methods.split())
    return Part(module.title, body, macros.settings_table(module.title, settings), methods)


def render_page(parts: Mapping[str, Part], title: str | None = None) -> str:
    return _TEMPLATES.get_template("page.html").render(parts=parts, title=title)


def parts_of(page: str) -> dict[str, Part]:
    found: dict[str, dict[str, Markup]] = {}
    for name, field, html in _MARKED.findall(page):
        found.setdefault(name, {})[field] = Markup(html)
    return {name: Part(**part) for name, part in found.items() if part.keys() == {*Part._fields}}
