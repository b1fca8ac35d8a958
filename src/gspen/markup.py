"""HTML and SVG, from the Jinja templates in each package's `templates` folder."""

import jinja2


def _shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("gspen", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters["number"] = format  # As in `count|number(",")`.
_ENVIRONMENT.filters["shorten"] = _shorten


def render(template: str, **values: object) -> str:
    """Fill a template, which is named by its path within gspen. All values are escaped."""
    return _ENVIRONMENT.get_template(template).render(values)
