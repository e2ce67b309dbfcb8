"""This package renders HTML pages: the report that compares runs, and the viewer of attention weights.

Each page is one file that fetches nothing, and escapes all text that it is given. Start reading at report.py or
attention.py, each of which fills the Jinja template of the same name.
"""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


@cache
def _templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).parent)
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(template: str, **values: Any) -> str:
    """Fill one of this folder's templates. Characters that UTF-8 cannot encode become question marks."""
    # A path or an argument can hold bytes that are not UTF-8.
    return _templates().get_template(template).render(values).encode(errors="replace").decode()
