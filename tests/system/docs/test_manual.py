"""Every fenced block of README.md and docs/ is run, as its tag says, and so are the man page's examples.

tx       a whole program; a first line `# name.tx` also saves it for the commands that follow
sh       commands, each of which must succeed
console  `$ command`, then what it prints, in which `...` stands for anything
c        a fragment, after prelude.h
python   a fragment, after the page's earlier ones
text     is skipped, as are the commands in exceptions.py
"""

import pytest

from tests.system.docs import exceptions, pages
from tests.system.docs.reader import Reader

EXAMPLES = {page: pages.examples(page) for page in (*pages.PAGES, pages.MAN_PAGE)}


def outcomes(examples, folder):
    reader = Reader(folder)
    for example in examples:
        try:
            reader.follow(example)
        except (Exception, pytest.skip.Exception) as outcome:
            yield example, outcome
        else:
            yield example, None


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    """An example may need those before it on its page, so they run even if they were not selected."""
    readings, known = {}, {}

    def find(example):
        if example.page not in readings:
            readings[example.page] = outcomes(EXAMPLES[example.page], tmp_path_factory.mktemp("page"))
        while example not in known:
            known.update([next(readings[example.page])])
        return known[example]

    return find


@pytest.mark.parametrize("example", [each for found in EXAMPLES.values() for each in found], ids=str)
def test_example(example, outcome_of):
    if outcome := outcome_of(example):
        raise outcome


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("\noutput y = 1", "tag it"),
        ("console\ntcc --version", "tag it"),
        ("tx\noutput y = nothing", "error: "),
        ("tx\ninput x: f32[100]; output y[i < 100] = x[i + 1]", "out of range"),
        ("sh\ntcc --version \\\n  --nothing | cat", "status 2"),
        ("sh\nmake test-nothing", "no target test-nothing"),
        ("sh\ncd . && make -j 2 CFLAGS='-O1 -g' test-nothing", "no target test-nothing"),
        ("sh\nbench/run.py --nothing", "no option --nothing"),
        ("sh\npython3 -m tests.nothing", "No module named tests.nothing"),
        ("sh\npython3 -m tests.random --nothing", "no option --nothing"),
        ("sh\npython3 -m tests gpu/nothing", "no suite is named gpu/nothing"),
        ("sh\nmake test-gpu SUITES='cases nothing'", "no suite is named gpu/nothing"),
        ("sh\nX=1 tests/nothing", "no tests/nothing"),
        ("console\n$ echo 1\n2", "but it prints"),
        ("console\n$ echo error: none\nerror: none", "status 0"),
        ('c\ntx_define(program, "NOTHING", "1");\ntx_prepare(program);', "gives status"),
        ("python\nimport tx\ntx.nothing()", "AttributeError"),
    ],
)
def test_a_wrong_example_fails(tmp_path, block, complaint):
    (tmp_path / "page.md").write_text(f"Text.\n\n```{block}\n```\n")
    (example,) = pages.examples(tmp_path / "page.md")
    with pytest.raises(AssertionError, match=complaint):
        Reader(tmp_path).follow(example)


@pytest.mark.parametrize(
    "command",
    [
        "make JOBS=1 test",
        "for k in 1 2; do\n  timeout 9 python3 -m tests.conformance\ndone",
        "true; sudo apt install x",
    ],
)
def test_what_is_not_to_be_run_is_found_anywhere_in_a_command(command):
    assert exceptions.reason_to_skip(command)
