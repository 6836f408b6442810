"""`issue.md`: a form's fields, filled in and kept within what GitHub accepts."""

from leakmatrix.errors import InputError
from leakmatrix.output.bundle.forms import FIELDS, Form
from leakmatrix.output.bundle.repro import Repro
from leakmatrix.output.bundle.sections import Sections, SectionSizes
from leakmatrix.output.bundle.system import System
from leakmatrix.output.bundle.topic import Topic

# GitHub takes 65,536 characters. Counted in bytes, and with two for a line's end, this leaves room for edits.
LONGEST_BODY = 64_000
# Tried in turn.
SIZES = (
    SectionSizes(40, 1500, 58_000),
    SectionSizes(40, 1500, 20_000),
    SectionSizes(10, 400, 8000),
    SectionSizes(3, 100, 2000),
)


def write_body(topic: Topic, repro: Repro, form: Form) -> str:
    system = System(topic.suspect)
    for sizes in SIZES:
        sections = Sections(topic, repro, sizes)
        blocks = [f"# {sections.title()}", sections.damage()]
        for field, parts in FIELDS[form].items():
            blocks.append(f"### {field}")
            blocks += [getattr(system if hasattr(system, part) else sections, part)() for part in parts]
        body = "\n\n".join(filter(None, blocks)) + "\n"
        if len(body.encode()) + body.count("\n") <= LONGEST_BODY:
            return body
    raise InputError("The run's names are too long for an issue. Shorten them, and measure again.")
