"""Sphinx settings. The build uses no network."""

from markerboost import __version__

project = "markerboost"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
# Docstrings quote separators such as "; ", which smart quotes would garble.
smartquotes = False

html_theme = "furo"
html_title = f"markerboost {release}"
html_show_copyright = False

# Docstrings mark code with single backticks, as Markdown does.
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"

napoleon_google_docstring = False
napoleon_attr_annotations = False
# Parameters that share a description stay in one entry.
napoleon_use_param = False
# Returns sections hold prose or a list of columns, which napoleon would take for types.
napoleon_custom_sections = ["Returns", ("Attributes", "params_style")]
