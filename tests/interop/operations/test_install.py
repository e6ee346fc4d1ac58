"""Each way of installing runs a model outside the checkout: meson, pip and the Debian package."""

import json
import os
import re
import shlex
import shutil
import sys
from subprocess import run

import numpy as np
import onnx
import pytest

import graphrun
from daemons import PACKAGE, ROOT, until
from guarded import TOKENS, certify, curl, write_tokens
from onnx_models import assert_same, oracle

RELEASE = PACKAGE.parents[1]
BARE = {"PATH": "/usr/bin:/bin"}
# Its weights are large enough to be paged out, and its float64 product goes to OpenBLAS.
CLASSIFIER = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[1, 3, 32, 32] image) => (double[1, 10] scores) {
    features = Conv<pads = [1, 1, 1, 1]>(image, filter)
    active = Relu(features)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    flat = Flatten(pooled)
    wide = Cast<to = 11>(flat)
    logits = MatMul(wide, weights)
    scores = Softmax(logits)
}
"""
C_PROGRAM = r"""
#include <graphrun.h>
#include <stdio.h>

int main(void)
{
    static float image[3 * 32 * 32];
    grun_feed feed = { "image", { GRUN_F32, 4, { 1, 3, 32, 32 }, image } };
    grun_error err = { .message = "no image" };
    grun_client *client;
    grun_session *session;
    grun_result *out;
    if (!fread(image, sizeof image, 1, fopen("image.raw", "r")) ||
        grun_client_connect(NULL, NULL, &client, &err) ||
        grun_session_load_file(client, "model.onnx", NULL, &session, &err) ||
        grun_session_run(session, &feed, 1, &(grun_fetch){ "scores" }, NULL, &out, &err))
        return fputs(err.message, stderr), 1;
    for (int i = 0; i < 10; i++)
        printf("%.17g ", ((const double *)out->array.data)[i]);
    grun_client_close(client);
}
"""
PYTHON_PROGRAM = """
import graphrun, numpy
with graphrun.connect() as client:
    print(*client.load("model.onnx").run("scores", {"image": numpy.load("image.npy")})[0])
"""


def output(*command, env=None, **options):
    """With no `env`, it has the tests' own, but cannot import the package that they use."""
    env = env or {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = run(command, capture_output=True, text=True, timeout=1800, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Job:
    """A folder with a small image classifier and its input, and ONNX Runtime's answer."""

    def __init__(self, folder):
        random = np.random.default_rng(0)
        model = onnx.parser.parse_model(CLASSIFIER)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value, name)
            for name, value in {
                "filter": random.normal(0, 0.2, (16, 3, 3, 3)).astype(np.float32),
                "weights": random.normal(0, 0.02, (4096, 10)),
            }.items()
        )
        self.folder, self.image = folder, random.random((1, 3, 32, 32), np.float32)
        (self.scores,) = oracle(model).run(None, {"image": self.image})
        onnx.save(model, folder / "model.onnx")
        np.save(folder / "image.npy", self.image)
        self.image.tofile(folder / "image.raw")

    def check(self, scores):
        assert_same(np.array(scores, np.float64).reshape(1, -1), self.scores, 1e-4, 1e-6)

    def check_cli(self, program, *flags, env=BARE):
        command = [program, "run", "model.onnx", "--feed", "image=image.npy", "--out", ".", *flags]
        output(*command, cwd=self.folder, env=env)
        self.check(np.load(self.folder / "scores.npy"))

    def check_c(self, prefix):
        (package,) = prefix.rglob("graphrun.pc")
        query = ["pkg-config", f"--define-variable=prefix={prefix}", package]
        flags = output(*query, "--cflags", "--libs").split()
        output("cc", "-xc", "-", *flags, input=C_PROGRAM, cwd=self.folder)
        env = {"PATH": prefix / "bin", "LD_LIBRARY_PATH": package.parents[1]}
        self.check(output("./a.out", cwd=self.folder, env=env).split())

    def check_pip(self, *requirement):
        venv = self.folder / "venv"
        output(sys.executable, "-m", "venv", "--without-pip", venv)
        output(sys.executable, "-m", "pip", "--python", venv, "install", *requirement)
        command = [venv / "bin/python", "-c", PYTHON_PROGRAM]
        self.check(output(*command, cwd=self.folder, env={"PATH": ""}).split())
        assert list(venv.glob("lib/*/site-packages/graphrun/py.typed"))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def install(build, root):
    """Gives the prefix."""
    output("meson", "install", "-C", build, "--no-rebuild", "--destdir", root)
    return root / "usr/local"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(RELEASE, tmp_path_factory.mktemp("root"))


def test_the_installed_programs_run_a_model(prefix, job):
    job.check_cli(prefix / "bin/graphrun")
    linked = output("ldd", prefix / "bin/graphrun", env=BARE)
    assert f"libgraphrun.so.0 => {prefix}/" in linked


def test_a_c_program_builds_with_pkg_config(prefix, job):
    job.check_c(prefix)


def test_the_installed_proto_needs_no_other_file(prefix, tmp_path):
    query = [f"--define-variable=prefix={prefix}", "--variable=protodir"]
    folder = output("pkg-config", *query, *prefix.rglob("graphrun.pc")).strip()
    output("protoc-c", f"-I{folder}", "--c_out=.", "graphrun.proto", cwd=tmp_path)


def test_meson_leaves_the_python_package_to_pip(prefix):
    assert not [path for path in prefix.parents[1].rglob("*") if path.suffix == ".py"]
    assert not list(prefix.parents[1].rglob("_native*"))


def commands_of(prefix):
    return re.findall(r"^  (\w+)  ", output(prefix / "bin/graphrun", "--help"), re.MULTILINE)


def test_the_man_pages_have_every_option(prefix):
    pages = ["graphrun", "graphrund", *(f"graphrun-{name}" for name in commands_of(prefix))]
    assert "graphrun-run" in pages
    for name in pages:
        program, *command = name.split("-")
        options = re.findall(r"--[\w-]+", output(prefix / "bin" / program, *command, "--help"))
        page = (prefix / f"share/man/man1/{name}.1").read_text().replace(r"\-", "-")
        assert f".SH SYNOPSIS\n.B {' '.join([program, *command])}\n" in page
        assert set(options) <= set(re.findall(r"--[\w-]+", page))


# Each script is given the completion's folder and the words of a line, and prints the choices.
COMPLETERS = {
    "bash": """source "$0/bash-completion/completions/$1"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p "$1" | grep -oP '(?<=-F )\\w+') "$1" "${!#}"
        echo "${COMPREPLY[@]}" """,
    "zsh": """fpath=($0/zsh/site-functions) words=("$@") CURRENT=$# PREFIX=$@[-1] service=$1
        compadd() { shift; print -- ${(M)@:#$PREFIX*} }
        compset() {}; _files() {}
        autoload _graphrun; _graphrun""",
}


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("graphrun s", "shapes status"),
        ("graphrun --", "--help --version"),
        ("graphrun run --fe", "--feed --fetch"),
        ("graphrun status --fe", ""),
        ("graphrun run s", ""),
        ("graphrund --tls", "--tls-cert --tls-client-ca --tls-key"),
        ("graphrund --threads 2 --model_b", "--model_base_path"),
    ],
)
def test_completion(prefix, shell, line, choices):
    command = [shell, "-c", COMPLETERS[shell], prefix / "share", *line.split()]
    offered = output(*command, env={"PATH": f"{prefix}/bin:{BARE['PATH']}"})
    assert sorted(set(offered.split())) == choices.split()


@pytest.mark.parametrize(
    ("file", "library", "said"),
    [
        ("_native*.so", "libgrpc.so", r"ImportError: libnone\.so.* `ldd \S+ \S+/graphrund`"),
        ("graphrund", "libgrpc.so", r"UnavailableError: .*loading shared libraries: libnone\.so"),
        ("graphrund", "libopenblas.so", r"FailedPreconditionError: .*OpenBLAS: libnoneblas\.so"),
    ],
)
def test_the_python_package_names_a_missing_library(job, file, library, said):
    package = job.folder / "graphrun"
    shutil.copytree(PACKAGE / "graphrun", package, ignore=shutil.ignore_patterns("*.p"))
    (path,) = package.glob(file)
    path.write_bytes(path.read_bytes().replace(library.encode(), f"libnone{library[7:]}".encode()))
    command = [sys.executable, "-c", PYTHON_PROGRAM]
    done = run(command, cwd=job.folder, env=BARE, capture_output=True, text=True, timeout=60)
    assert re.search(said, done.stderr.splitlines()[-1])


@pytest.mark.full
def test_a_client_only_build_needs_none_of_the_daemons_libraries(job, graphrund):
    build = ROOT / "build/client"
    shutil.rmtree(build, ignore_errors=True)
    output("meson", "setup", build, ROOT, "-Ddaemon=false", "-Dpython=false", "-Dwerror=true")
    needed = json.loads(output("meson", "introspect", "--dependencies", build))
    allowed = "gpr grpc jansson libprotobuf-c libxxhash libzip openssl threads"
    assert {each["name"] for each in needed} <= set(allowed.split())
    output("meson", "compile", "-C", build)
    prefix = install(build, job.folder / "root")
    assert not list(prefix.rglob("graphrund*"))
    job.check_cli(prefix / "bin/graphrun", "--server", graphrund.address)


def package(kind, pattern):
    output(ROOT / "dev", "package", kind)
    (path,) = (ROOT / "build/packages").glob(pattern)
    return path


@pytest.mark.full
def test_pip_installs_the_wheel(job):
    job.check_pip(package("wheel", "*.whl"))


@pytest.mark.full
def test_pip_installs_from_git(job):
    git = ["git", "--git-dir", job.folder / "source.git", "--work-tree", ROOT]
    output("git", "init", "--bare", job.folder / "source.git")
    output(*git, "add", "--all")
    output(*git, "-c", "user.name=t", "-c", "user.email=t@t.example", "commit", "-m", "Add all")
    # These only let ccache serve the build.
    settings = [f"--config-settings={x}" for x in ("build-dir=build/x", "setup-args=-Dwerror=true")]
    job.check_pip(f"git+file://{job.folder}/source.git", *settings)


@pytest.fixture(scope="module")
def deb():
    return package("deb", "*.deb")


@pytest.fixture(scope="module")
def root(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    output("dpkg-deb", "--extract", deb, folder)
    return folder


@pytest.fixture(scope="module")
def unit(root):
    (path,) = root.rglob("graphrund.service")
    return path


@pytest.mark.full
def test_the_debian_package_runs_a_model(root, job):
    (library,) = root.rglob("libgraphrun.so.0")
    job.check_cli(root / "usr/bin/graphrun", env={"LD_LIBRARY_PATH": library.parent})
    job.check_c(root / "usr")


@pytest.mark.full
def test_lintian_accepts_the_package(deb):
    output("lintian", "--fail-on", "error,warning", deb)


@pytest.mark.full
def test_the_manual_lists_the_libraries_that_a_wheel_needs(deb):
    depends = set(re.findall(r"\blib[\w.+-]+", output("dpkg-deb", "--field", deb, "Depends")))
    (listed,) = re.findall(r"apt install (libabsl[^`]+)", (ROOT / "docs/install.md").read_text())
    # Every system has the first three, and only the command line uses the last.
    unlisted = {"libc6", "libgcc-s1", "libstdc++6", "libzip4"}
    assert set(re.findall(r"lib\S+", listed)) == depends - unlisted


@pytest.mark.full
def test_systemd_accepts_the_unit_and_finds_it_well_confined(root, unit):
    (unit.parent / "sysinit.target").write_text("[Unit]\nDescription=What every service needs\n")
    env = {**BARE, "MANPATH": root / "usr/share/man"}
    output("systemd-analyze", "verify", f"--root={root}", "--recursive-errors=no", unit, env=env)
    output("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def settings_of(unit, name):
    return re.findall(rf"^{name}=(.*)", unit.read_text(), re.MULTILINE)


def system_calls(names):
    """Expands systemd's groups."""
    for name in names:
        if name.startswith("@"):
            listed = output("systemd-analyze", "syscall-filter", name)
            yield from system_calls(re.findall(r"^ +([@\w-]+)$", listed, re.MULTILINE))
        else:
            yield name


@pytest.fixture
def trace(root, unit, job, start_daemon):
    """The system calls of the unit's command, as it serves and saves, with tokens and TLS."""
    (command,) = settings_of(unit, "ExecStart")
    identity = certify(job.folder / "daemon", "localhost", None, "subjectAltName=DNS:localhost")
    flags = f"""--listen localhost:0 --listen-as root=unix:{job.folder}/run/graphrun/socket
        --http localhost:0 --model m={job.folder}/model.onnx --threads 2
        {write_tokens(job.folder)}
        --tls-cert {identity.cert} --tls-key {identity.key}"""
    command = command.replace("%S", f"{job.folder}/var/lib").replace("$GRAPHRUND_FLAGS", flags)
    (job.folder / "run/graphrun").mkdir(parents=True)
    log = job.folder / "trace"
    strace = ["--daemonize", "--follow-forks", f"--output={log}"]
    words = [*strace, *shlex.split(f"{root}{command}")]
    daemon = start_daemon(*words, program="strace", env={"TMPDIR": ""})

    credentials = {"token": TOKENS["root"], "tls_ca": identity.cert}
    with graphrun.connect(daemon.address, **credentials) as client:
        for session in [client.open("m"), client.load(job.folder / "model.onnx")] * 3:
            handle = session.run(graphrun.keep("scores"), {"image": job.image})
            job.check(handle.save("scores").numpy())
            client.put(np.zeros(1 << 20)).numpy()
        client.delete("scores")
    url = f"https://{daemon.http_address}/v1/models/m"
    assert curl(url, "--cacert", identity.cert, token="root")[0] == 200
    daemon.stop()
    until(lambda: re.search(rf"^{daemon.process.pid} +\+\+\+ exit", log.read_text(), re.MULTILINE))
    return log.read_text().replace(str(job.folder), "")


@pytest.mark.full
def test_the_daemon_keeps_within_the_units_limits(unit, trace):
    allowed = set()
    for line in settings_of(unit, "SystemCallFilter"):
        named = set(system_calls(line.lstrip("~").split()))
        allowed = allowed - named if line.startswith("~") else allowed | named
    used = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    assert {"fsync", "accept4"} <= used <= allowed

    (families,) = settings_of(unit, "RestrictAddressFamilies")
    assert set(re.findall(r" socket(?:pair)?\((\w+)", trace)) <= set(families.split())
    assert not re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC|CLONE_NEW", trace)

    written = re.findall(r'"(/[^"]*)", O_(?:WRONLY|RDWR)', trace)
    writable = ("/var/lib/graphrun/", "/run/graphrun/", "/var/tmp", "/proc/self/task/")
    assert written and all(path.startswith(writable) for path in written), written
    assert set(re.findall(r'"/dev/(\w+)', trace)) <= {"null", "random", "urandom"}
