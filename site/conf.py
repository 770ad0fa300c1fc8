"""Sphinx's settings for `make site`. Its sources are the README, docs/ and the saved notebooks."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = html_title = "GPU memory"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "notebooks/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.mathjax", "sphinx-mathjax-offline"]
extensions += ["course_pages", "lesson_pages", "cuda_lexer", "paragraph_search"]
templates_path = ["templates"]

nb_execution_mode = "off"  # `tutorlib render` has saved the outputs
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
highlight_language = "text"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["course.css"]
html_js_files = [(name, {"defer": "defer"}) for name in ("panels.js", "forms.js", "scrolling.js")]
html_copy_source = html_show_copyright = html_show_sphinx = False
