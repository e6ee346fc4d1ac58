"""libgraphrun as a program that links it sees it. Its calls are tested in tests/unit/client."""

import re
import subprocess
import textwrap

from daemons import BUILD, ROOT

LIBRARY = BUILD / "client/libgraphrun.so"
HEADER = ROOT / "client/include/graphrun.h"


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=120, **options)


def test_it_exports_what_its_header_declares_and_links_no_kernels():
    declared = re.findall(r"\b(grun_\w+)\(", output("cc", "-E", HEADER))
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split()
    assert sorted(exported) == sorted(declared)
    assert not re.search("blas|sleef", output("readelf", "--dynamic", LIBRARY))


def test_the_example_in_its_header_compiles():
    example = "\n".join(re.findall(r"^ \*     (.*)", HEADER.read_text(), re.MULTILINE))
    assert "grun_session_run" in example
    source = f"#include <graphrun.h>\n#include <stdio.h>\nint main(void) {{\n{example}\n}}\n"
    flags = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", f"-I{HEADER.parent}"]
    output("cc", *flags, "-xc", "-", input=source)


def test_the_demo():
    shown = re.sub(r"handle:\S+", "handle:ID", output(ROOT / "client/examples/demo.sh", BUILD))
    tree = """\
        dict
          scores: 0.0321 0.0871 0.237 0.644
          taps: list
            1 4 9 16
            30
            (an op, which ran)
          state: handle:ID
        """
    assert textwrap.indent(textwrap.dedent(tree), "   ") in shown
    assert shown.endswith("   total: float32[]\n   354\n")
