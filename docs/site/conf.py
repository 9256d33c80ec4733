"""Sphinx's settings for the manual: `sphinx-build -W -c docs/site docs build/site`."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).parent))
from python_pages import PYTHON_PAGES, python_page

project = html_title = "gcs-ray"
extensions = ["myst_parser"]
root_doc = "site/contents"  # The order of the pages is kept there, so that the pages themselves are plain Markdown.
myst_heading_anchors = 3  # Links to headings are written as on GitHub, and checked.
smartquotes = False  # It would turn the two hyphens of an option into a dash.
html_theme = "furo"
html_show_copyright = False


def write_python_pages_in_full(app: Sphinx, document: str, source: list[str]) -> None:
    if (page := document.removeprefix("reference/")) in PYTHON_PAGES:
        source[0] = "\n\n".join(python_page(page, in_full=True))


def setup(app: Sphinx) -> None:
    app.connect("source-read", write_python_pages_in_full)
