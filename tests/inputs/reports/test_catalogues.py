"""The catalogues of findings and notes agree with the sources, the manual and the tests."""

import re

from support import ROOT

NOTE_CATALOGUE = ROOT / "analyzers/model/note_catalogue.hpp"
NOTES = {
    name: (kind, meaning)
    for name, kind, meaning in re.findall(r'\{"(\w+)", NoteKind::(\w+), "(.*)"\}', NOTE_CATALOGUE.read_text())
}
FINDINGS = dict(
    re.findall(r'"(\w+)", Severity::(\w+),', (ROOT / "analyzers/diagnosis/catalogue.hpp").read_text())
)


def source_text(*folders):
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file != NOTE_CATALOGUE]
    return "".join(file.read_text() for file in files if file.suffix in (".cpp", ".hpp", ".py"))


def table_rows(page):
    lines = (ROOT / "docs/reference" / page).read_text().splitlines()
    return [
        [cell.strip(" `") for cell in line.strip("|").split(" | ")]
        for line in lines
        if line.startswith("| `")
    ]


def test_the_notes_that_are_made_are_those_of_the_catalogue():
    """The compiler checks the analyzers' ids. Capture and the readers give theirs as text."""
    makers = source_text("tracer", "instrumented_trainer")
    made = re.findall(r'note(?:_and_warn)?\(\s*"(\w+)"', makers) + re.findall(r'"note id=(\w+) ', makers)
    assert len(made) > 40 and not set(made) - NOTES.keys()
    product = source_text("tracer", "instrumented_trainer", "analyzers", "cli")
    assert not [name for name in NOTES if name not in made and f'"{name}"' not in product]


def test_the_manual_gives_each_note_as_the_catalogue_does():
    documented = {row[0]: tuple(row[1:]) for row in table_rows("data-quality.md") if len(row) == 3}
    assert documented == {name: (kind, meaning.strip("`")) for name, (kind, meaning) in NOTES.items()}


def test_the_manual_gives_each_finding_with_its_worst_severity():
    assert {row[0]: row[1] for row in table_rows("findings.md") if len(row) == 3} == FINDINGS


def test_each_id_is_in_some_test():
    tests = source_text("tests")
    assert not [name for name in [*NOTES, *FINDINGS] if not re.search(rf'("|FindingId::){name}\b', tests)]
