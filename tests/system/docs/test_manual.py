"""The manual's worked examples give what it shows, its other commands are valid, and its links lead on."""

import functools
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import AMPSCOPE, ROOT, TRAINER, run
from support.manual import BLOCK, PAGES, Reader, commands_in, examples_in

pytestmark = pytest.mark.alone

# What each page's reader came for. It must be in the output that the page shows, and in today's.
KEY_LINES = {
    "README.md": [r"warning: Rank 1 is a straggler: it is late in \d+ of \d+ steps, in data loading"],
    "docs/slow.md": [
        r"warning: Rank 1 is a straggler: it is late in \d+ of \d+ steps, in data loading",
        r"Cost: [\d.]+ ms per step",
        r"What to do: Check this rank's share of the dataset and its DataLoader workers",
    ],
    "docs/nan.md": [
        r"At step 12, NaN first appeared on rank 1 in the forward pass of pool\.",
        r"bad/step12-rank1\.pt",
        r"empty samples: \[0\]",
    ],
    "docs/correctness.md": [
        r"critical: positions and 7 more differ between the ranks since step 0\. Their .*? never reduced"
    ],
    "docs/hang.md": [
        r"critical: The job is hung: rank 1 never entered allreduce",
        r"Rank 1 is stuck in wait_for_shard",
        r"critical: Rank 1 .*? step 12.*? IndexError",
    ],
    "docs/memory.md": [r"critical: A GPU ran out of memory, because other processes hold 48.0 GiB of it"],
    "docs/faster.md": [
        r"1 workers=2 .*? 2 workers=0 ",
        r"per step \(.*?\) with no straggler, \d+% below the measured",
    ],
    "docs/python.md": [r"straggler on rank 1 in phase data", r"rank 0 waits \d\d+ ms"],
}


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return BLOCK.sub("", page.read_text())


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Has run every example. The jobs mostly sleep, so the sweep runs at the same time as the rest."""
    reader = Reader(tmp_path_factory.mktemp("manual"))
    examples = [example for name in KEY_LINES for example in examples_in(ROOT / name)]
    with ThreadPoolExecutor(1) as sweeps, ThreadPoolExecutor(1) as others:
        for example in examples:
            # One that fails is run again by its own test, which reports the failure.
            (sweeps if "ampscope sweep" in example.source else others).submit(reader.output_of, example)
    return reader


def test_every_page_with_a_worked_example_has_key_lines():
    assert {name_of(page) for page in PAGES if examples_in(page)} == KEY_LINES.keys()
    for page in PAGES:
        assert len(examples_in(page)) == len(re.findall("^<!-- run", page.read_text(), re.MULTILINE)), page


@pytest.mark.parametrize("name", KEY_LINES)
@pytest.mark.pytorch
def test_a_reader_who_follows_the_page_gets_its_result(reader, name):
    outputs = [(example.shown, reader.output_of(example)) for example in examples_in(ROOT / name)]
    shown = "\n".join(shown for shown, _ in outputs if shown is not None)
    printed = "\n".join(printed for shown, printed in outputs if shown is not None)
    for text in (shown, printed):
        for line in KEY_LINES[name]:
            assert re.search(line, " ".join(text.split())), f"{line}\nis not in\n{text}"
    headings = r"(?<=\n\n)[A-Z][\w ]+(?=:|\n)"
    assert set(re.findall(headings, shown)) <= set(re.findall(headings, printed))


@functools.cache
def flags_of(*program):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", run(*program, "--help").stdout))


def shown_commands(page):
    """From shell blocks and from code in the text, as lists of words."""
    text = page.read_text()
    blocks = [source for language, source in BLOCK.findall(text) if language in ("", "sh")]
    lines = [line for source in blocks for line in commands_in(source)]
    lines += re.findall("`([^`]*)`", prose_of(page))
    return [re.findall(r"[;|&]+|[^\s;|&]+", re.sub(r"(^| )#.*", "", line)) for line in lines]


def uses_of_our_programs(words):
    """Each as the words that start the program, and its arguments."""
    for at, word in enumerate(words):
        if word == "ampscope" and re.fullmatch("[a-z]+", "".join(words[at + 1 : at + 2])):
            program, rest = (AMPSCOPE, words[at + 1]), words[at + 2 :]
        elif word == "ampscope-trainer" and TRAINER.exists():
            program, rest = (TRAINER,), words[at + 1 :]
        else:
            continue
        ends = [index for index, each in enumerate(rest) if each in ("--", ";", "|", "&", "&&", "||")]
        yield program, rest[: min(ends, default=len(rest))]


def test_each_command_that_is_shown_has_only_flags_that_its_program_takes():
    checked = 0
    for page in PAGES:
        for words in shown_commands(page):
            for program, arguments in uses_of_our_programs(words):
                flags = set(re.findall(r"(?:^|[ \[])(--?[a-z][\w-]*)", " ".join(arguments)))
                assert flags <= flags_of(*program), f"{name_of(page)}: {' '.join(words)}"
                checked += len(flags)
    assert checked > 100


@pytest.mark.pytorch
def test_each_command_that_reads_one_recording_works_on_the_first_example(reader, tmp_path):
    for name in ("slow.db", "run.db"):
        shutil.copy(reader.folder / "slow.db", tmp_path / name)
    # The example is a DDP job with a straggler, and has no attention.
    exit_codes = {"--fail-on": 1, "--no-reshard": 2, "--chunks": 2, "--speed-up": 2}
    commands = {
        (program[1], *arguments)
        for page in PAGES
        for words in shown_commands(page)
        for program, arguments in uses_of_our_programs(words)
        if program[-1] in ("report", "predict", "export")
        and {each for each in arguments if re.search(r"\.(db|log)", each)} in ({"slow.db"}, {"run.db"})
    }
    assert len(commands) > 15
    for command in commands:
        expected = max(exit_codes.get(word, 0) for word in command)
        result = run(AMPSCOPE, *command, cwd=tmp_path, expect=expected)
        assert expected != 2 or re.search("does not support|has no module", result.stderr), result.stderr


def test_each_flag_of_the_program_is_in_the_manual():
    manual = set(re.findall(r"--[a-z][\w-]*", "".join(page.read_text() for page in PAGES)))
    commands = re.findall(r"^  ([a-z]+)  ", run(AMPSCOPE, "--help").stdout, re.MULTILINE)
    assert len(commands) >= 9
    flags = {flag for command in commands for flag in flags_of(AMPSCOPE, command) if flag.startswith("--")}
    assert not flags - manual - {"--output"}


def anchors_of(page):
    headings = re.findall("^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in links_of(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors_of(path), f"{path}#{anchor}"


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    assert not set(PAGES) - {path for path, _ in links_of(index)} - {index, ROOT / "README.md"}


def test_the_pages_that_the_sources_name_exist():
    folders = (
        "analyzers",
        "cli",
        "examples",
        "instrumented_trainer",
        "reports",
        "scripts",
        "tests",
        "tracer",
    )
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    sources = [file for file in files if file.is_file() and file.suffix in ("", ".cpp", ".hpp", ".py")]
    named = {name for file in sources for name in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())}
    assert len(named) > 10 and not [name for name in named if not (ROOT / name.decode()).exists()]
