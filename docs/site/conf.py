"""Sphinx's settings for the manual: `sphinx-build -W -c docs/site docs build/site`."""

project = html_title = "gcs-ray"
extensions = ["myst_parser"]
root_doc = "site/contents"  # The order of the pages is kept there, so that the pages themselves are plain Markdown.
myst_heading_anchors = 3  # Links to headings are written as on GitHub, and checked.
smartquotes = False  # It would turn the two hyphens of an option into a dash.
html_theme = "furo"
html_show_copyright = False
