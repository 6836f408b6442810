"""The templates, which escape all text that they are given."""

import jinja2

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("leakmatrix.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
