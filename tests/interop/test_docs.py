"""Runs every example in README.md and docs/, and follows every link.

A page's fenced blocks run in order, in a temporary folder that looks like the checkout's root, and
that has the files of client/examples/samples.py. A block's opening fence says what is done with it:

    ```sh               runs in the page's one bash, with `set -e -o pipefail`
    ```python           runs in the page's one interpreter, so later blocks see its names
    ```output           is what the block before it printed on standard output. Spacing does not
                        count, and `...` stands for any text
    ```c file=hello.c   is written to that file, in any language. The page must give the file's name
                        in its text, and a later block must use one that is a program
    ```diff             is a change to the sources. It must apply, and the result must compile
    ```sh full          this block and those after it run only with --full
    ```sh skip=REASON   is not run. The reasons are in SKIPS: each command must fit the block's,
                        and one that fits any is refused in a block that runs

Anything else fails. Ports from 8500 to 8599 are replaced by free ones, the programs' default
included. Start a server with `&` at the end of a line: the next line waits until the ports that it
names are open, and the server is stopped at the end of the page. `graphrund`, `graphrun`, `python`,
`haproxy`, `node` and `pkg-config graphrun` work as if installed.

To run one page: pytest tests/interop/test_docs.py -k tutorial
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest

from daemons import BUILD, ROOT
from manual_pages import PAGES, Page, Reader, commands

SKIPS = {
    # It changes the machine, or the environment that the tests run in.
    "install": r"sudo |apt(-get)? |(\S*/)?pip |npm install |meson install |python3? -m venv ",
    # It builds the project, or runs its tests, fuzzers or benchmarks.
    "dev": r"\./dev |meson |ninja |\.venv/bin/pytest |build/fuzz/",
}
PROGRAMS = {"c", "js", "python", "sh"}


def reasons_to_skip(command):
    bare = re.sub(r"^(\w+=\S* )*", "", f"{command} ")
    return {reason for reason, start in SKIPS.items() if re.match(start, bare)}


def cases():
    for page in PAGES:
        slow = [i for i, block in enumerate(page.blocks) if "full" in block.marks]
        quick = page.blocks[: min(slow, default=None)]
        if any(block.runs for block in quick):
            yield pytest.param(quick, id=page.name)
        if slow:
            yield pytest.param(page.blocks, id=f"{page.name}-full", marks=pytest.mark.full)


def each_page(test):
    return pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)(test)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, ROOT / "client/examples/samples.py"], cwd=folder, check=True)
    return folder / "samples"


def is_shown_by(printed, shown):
    pieces = ("".join(piece.split()) for piece in shown.split("..."))
    return re.fullmatch(".*".join(map(re.escape, pieces)), "".join(printed.split()))


@pytest.mark.parametrize(
    ("shown", "matches"),
    [("a 1.25\nb", True), ("a  1.2...", True), ("a 1.2\nb", False), ("a 1.25", False), ("", False)],
)
def test_shown_output_must_account_for_all_that_is_printed(shown, matches):
    assert bool(is_shown_by("a 1.25\nb\n", shown)) == matches


@pytest.mark.parametrize("blocks", list(cases()))
def test_examples(blocks, samples, tmp_path):
    for block in blocks:
        if block.runs and block.language == "sh":
            assert not any(map(reasons_to_skip, commands(block.text))), f"{block.place}: skip it"
    shutil.copytree(samples, tmp_path / "root/samples")
    # The first use of a pretrained model exports it.
    patience_s = 1800 if any("full" in block.marks for block in blocks) else 120
    with Reader(tmp_path, patience_s) as reader:
        printed = ""
        for block in blocks:
            if block.runs:
                printed = reader.run(block)
            elif "file" in block.marks:
                reader.write(block)
            elif block.language == "output":
                shown = reader.with_free_ports(block.text)
                assert is_shown_by(printed, shown), f"{block.place}: it printed\n{printed}"


@each_page
def test_no_block_is_left_out(page):
    for i, block in enumerate(page.blocks):
        assert set(block.marks) <= {"file", "full", "skip"}, block.place
        if "skip" in block.marks:
            assert block.language == "sh" and block.marks["skip"] in SKIPS, block.place
            for command in commands(block.text):
                fits = block.marks["skip"] in reasons_to_skip(command)
                assert fits, f"{block.place}: `{command}` could be run"
        elif name := block.marks.get("file"):
            assert f"`{name}`" in page.text, f"{block.place}: the page does not name the file"
            used = any(later.runs and name in later.text for later in page.blocks[i + 1 :])
            assert used or block.language not in PROGRAMS, f"{block.place}: nothing runs the file"
        elif block.language == "output":
            assert i and page.blocks[i - 1].runs, f"{block.place}: it follows nothing that runs"
        else:
            assert block.runs or block.language == "diff", f"{block.place}: nothing checks it"


@pytest.mark.parametrize("page", [p for p in PAGES if p.patch], ids=lambda page: page.name)
def test_changes_to_the_sources_compile(page, tmp_path):
    changed = sorted(set(re.findall(r"^\+\+\+ b/(\S+)", page.patch, re.MULTILINE)))
    for path in changed:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, tmp_path / path)
    patch = ["patch", "--strip=1", "--batch", "--fuzz=0"]
    subprocess.run(patch, input=page.patch, text=True, cwd=tmp_path, check=True)

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    built = {(BUILD / entry["file"]).resolve(): entry for entry in entries}
    # A table of rows is compiled as part of the source that has its name.
    for path in {re.sub(r"\.inc$", ".c", path) for path in changed}:
        if path not in changed:
            shutil.copy(ROOT / path, tmp_path / path)
        command = shlex.split(built[ROOT / path]["command"])
        flags = [word for word in command if re.match("-[DIWm]|-std", word)]
        folders = [f"-iquote{folder}" for folder in (tmp_path, (ROOT / path).parent)]
        check = ["cc", "-fsyntax-only", "-Werror", *folders, *flags, tmp_path / path]
        subprocess.run(check, cwd=BUILD, check=True)


@each_page
def test_links_resolve(page):
    broken = []
    for link in page.links:
        parts = urlsplit(link)
        if not parts.scheme:
            target = page.path.parent / unquote(parts.path) if parts.path else page.path
            if not target.exists() or (
                parts.fragment and parts.fragment not in Page(target).anchors
            ):
                broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    listed = {(ROOT / urlsplit(link).path).resolve() for link in Page(ROOT / "README.md").links}
    assert {page.path for page in PAGES} - listed <= {ROOT / "README.md"}
