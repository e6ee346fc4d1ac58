"""The manual's pages, and a reader who pastes their examples. test_docs.py has the conventions."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from markdown_it import MarkdownIt

from daemons import BUILD, GRAPHRUND, PACKAGE, PATIENCE_S, ROOT, until
from proxies import HAPROXY, reserve

RELEASE = PACKAGE.parents[1]
UNINSTALLED_LIBRARY = f"""Name: graphrun
Description: The library, where it was built
Version: 0
Cflags: -I{ROOT}/client/include
Libs: -L{RELEASE}/client -Wl,-rpath,{RELEASE}/client -lgraphrun
"""
PORT = re.compile(r"(?:(?<=:)|(?<=port[ =]))85\d\d\b")

# Each reads a file's path from a line of its input, runs the file, and answers with a line.
INTERPRETERS = {
    "sh": [
        *("bash", "-e", "-o", "pipefail", "-c"),
        """trap 'kill 0' EXIT
while read -r _file; do . "$_file" </dev/null >>"$_file.out"; echo; done""",
    ],
    "python": [
        *(sys.executable, "-c"),
        """import contextlib, sys
scope = {"__name__": "__main__"}
for path in map(str.strip, sys.stdin):
    with open(path + ".out", "a") as out, contextlib.redirect_stdout(out):
        exec(compile(open(path).read(), path, "exec"), scope)
    print(flush=True)""",
    ],
}


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    marks: dict[str, str]
    text: str

    @property
    def runs(self) -> bool:
        return self.language in INTERPRETERS and not {"file", "skip"} & set(self.marks)


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.text = path, path.stem, path.read_text()
        self.blocks: list[Block] = []
        self.links: list[str] = []
        self.anchors: set[str] = set()
        tokens = MarkdownIt().enable("table").parse(self.text)
        for i, token in enumerate(tokens):
            if token.type in ("fence", "code_block") and token.map:
                language, *words = token.info.split() or [""]
                marks = dict(word.partition("=")[::2] for word in words)
                place = f"{path.relative_to(ROOT)}:{token.map[0] + 1}"
                self.blocks.append(Block(place, language, marks, token.content))
            elif token.type == "heading_open":
                title = tokens[i + 1].content.lower()
                self.anchors.add(re.sub(r"[^\w -]", "", title).replace(" ", "-"))
            for child in token.children or ():
                if target := child.attrs.get("href") or child.attrs.get("src"):
                    self.links.append(str(target))
        self.patch = "".join(block.text for block in self.blocks if block.language == "diff")


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]


def commands(script: str) -> Iterator[str]:
    """A script's simple commands, without its comments."""
    lines = re.sub(r"(^|\s)#.*", "", script).replace("\\\n", " ")
    return filter(None, map(str.strip, re.split(r"\n|&&|;", lines)))


def with_default_ports(script: str) -> str:
    """Spells out the address that a program uses when it is given none, so that it can be moved."""
    script = script.replace("\\\n", "")
    listens = r"^(\S*graphrund)(?!.*--(listen|port)[ =])(?=.*&$)"
    script = re.sub(listens, r"\1 --listen 127.0.0.1:8500", script, flags=re.MULTILINE)
    asks = r"\b(graphrun (handles|status))(?!.*--server)"
    return re.sub(asks, r"\1 --server 127.0.0.1:8500", script)


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Reader:
    """Follows one page in FOLDER/root, and ends all that the page started."""

    def __init__(self, folder: Path, patience_s: float) -> None:
        self._folder, self._root = folder, folder / "root"
        self._patience_s = patience_s
        self._log = folder / "log"
        self._stack = ExitStack()
        self._ports: dict[str, int] = {}
        self._interpreters: dict[str, subprocess.Popen[str]] = {}
        self._scripts = 0

    def __enter__(self) -> Self:
        links = {name: ROOT / name for name in ("client", "docs", "proto", "README.md", ".venv")}
        links |= {"build/release": RELEASE, "build/models": ROOT / "build/models"}
        links["node_modules"] = ROOT / "build/node/node_modules"
        for name, target in links.items():
            self._path(name).symlink_to(target)
        self._path("dev").write_text(f'#!/bin/sh\nexec "{ROOT}/dev" "$@"\n')
        self._path("dev").chmod(0o755)
        (self._folder / "graphrun.pc").write_text(UNINSTALLED_LIBRARY)
        proxy = "packaging/haproxy.cfg"
        self._path(proxy).write_text(self.with_free_ports((ROOT / proxy).read_text()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def with_free_ports(self, text: str) -> str:
        return PORT.sub(lambda match: str(self._port(match[0])), text)

    def write(self, block: Block) -> None:
        self._path(block.marks["file"]).write_text(self.with_free_ports(block.text))

    def run(self, block: Block) -> str:
        """Gives what the block printed."""
        if block.language == "python":
            return self._run(block, block.text).read_text()
        outputs = []
        for script in re.split(r"(?<= &\n)", with_default_ports(block.text)):
            outputs.append(self._run(block, script))
            if script.endswith(" &\n"):
                self._await_server(block, script.splitlines()[-1], outputs[-1])
        return "".join(output.read_text() for output in outputs)

    def _path(self, name: str) -> Path:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        return self._root / name

    def _port(self, written: str) -> int:
        if written not in self._ports:
            self._ports[written] = self._stack.enter_context(reserve()).getsockname()[1]
        return self._ports[written]

    def _run(self, block: Block, text: str) -> Path:
        """Gives the file that takes the script's output, and that of any server that it starts."""
        self._scripts += 1
        script = self._folder / f"script{self._scripts}"
        script.write_text(self.with_free_ports(text))
        process = self._interpreters.get(block.language) or self._start(block.language)
        assert process.stdin and process.stdout
        print(script, file=process.stdin, flush=True)
        answered, _, _ = select.select([process.stdout], [], [], self._patience_s)
        assert answered and process.stdout.readline(), self._failure(block)
        return script.with_suffix(".out")

    def _await_server(self, block: Block, command: str, output: Path) -> None:
        ports = [self._port(written) for written in PORT.findall(command) or ["8500"]]
        try:
            until(lambda: "graphrund" not in command or "listening on" in output.read_text())
            until(lambda: all(map(is_open, ports)))
        except AssertionError:
            raise AssertionError(self._failure(block)) from None

    def _failure(self, block: Block) -> str:
        return f"{block.place} failed:\n{block.text}\n{self._log.read_text()}"

    def _start(self, language: str) -> subprocess.Popen[str]:
        programs = [GRAPHRUND, BUILD / "client/graphrun", HAPROXY, Path(sys.executable)]
        env = {
            **os.environ,
            "PATH": os.pathsep.join([*(str(p.parent) for p in programs), os.environ["PATH"]]),
            "PKG_CONFIG_PATH": str(self._folder),
            "no_proxy": "127.0.0.1,localhost",
            "npm_config_offline": "true",
        }
        with self._log.open("a") as log:
            process = subprocess.Popen(
                INTERPRETERS[language],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._root,
                env=env,
                text=True,
                process_group=0,
            )
        self._stack.enter_context(process)
        self._stack.callback(self._end, process)
        self._interpreters[language] = process
        return process

    @staticmethod
    def _end(process: subprocess.Popen[str]) -> None:
        """Lets the interpreter exit, and then kills what is left of its own process group."""
        assert process.stdin and process.stdout
        process.stdin.close()
        select.select([process.stdout], [], [], PATIENCE_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
