"""Writing a page from one of the templates."""

from pathlib import Path
from typing import Any

import jinja2

from narw_tf.outputs import write_text


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill one of `templates/`, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("narw_tf.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    write_text(path, environment.get_template(template).render(**values))
