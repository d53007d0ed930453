"""Finds each program on the PATH, or installs it under target/bench/tools on first use."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from process import BenchError, output_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CLUSTER_TESTS = ROOT / "tests/cluster"
TOOLS = TARGET / "bench/tools"


@dataclass(frozen=True)
class Tool:
    path: Path
    # Its name and version, if the figures depend on them.
    credit: str = ""


Need = Callable[[], Tool]


def announce(what: str) -> None:
    print(f"installing {what} in {TOOLS}", file=sys.stderr)


def version_of(program: Path, flag: str = "--version", after: str = "") -> str:
    found = re.search(after + r"(\d+(\.\d+)+)", output_of(program, flag))
    return found[1] if found else "0"


def from_conda_forge(program: str, package: str) -> Path:
    if found := shutil.which(program):
        return Path(found)
    prefix = TOOLS / program
    if not (prefix / "bin" / program).exists():
        if not shutil.which("micromamba"):
            raise BenchError(
                f"{program} is not on the PATH; install it, or micromamba so that this script can, "
                "or leave out the rows that need it"
            )
        announce(package)
        output_of("micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", package)
    return prefix / "bin" / program


def from_go_module(program: str, package: str, version: str) -> Tool:
    """Passes over an older one on the PATH, which would lack the fastest way to publish."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in text.split(".")]

    if found := shutil.which(program):
        own = version_of(Path(found))
        if numbers(own) >= numbers(version):
            return Tool(Path(found), f"{program} {own}")
    folder = TOOLS / f"{program}-{version}"
    if not (folder / program).exists():
        go = from_conda_forge("go", "go-nocgo>=1.26")
        announce(f"{program} {version}")
        settings = {"GOBIN": str(folder), "CGO_ENABLED": "0"}
        output_of(go, "install", f"{package}@v{version}", env=settings)
    return Tool(folder / program, f"{program} {version}")


def made_from(recipe: Path, name: str, make: Callable[[Path], object]) -> Path:
    """A folder that is made again whenever the file that describes it changes."""
    folder = TOOLS / name
    used = folder / recipe.name
    if not used.exists() or used.read_bytes() != recipe.read_bytes():
        announce(name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        shutil.copy(recipe, used)
    return folder


@cache
def probe() -> Tool:
    source = HERE / "probe.c"

    def build(folder: Path) -> None:
        output_of("cc", "-O2", "-pthread", "-o", folder / "probe", source)

    return Tool(made_from(source, "probe", build) / "probe")


@cache
def java() -> Tool:
    """The one that belongs to the compiler."""
    program = from_conda_forge("javac", "openjdk>=17").resolve().with_name("java")
    return Tool(program, f"Java {version_of(program)}")


@cache
def kafka() -> Tool:
    """A folder with Kafka's jars, and the classes of the clients in java/ and tests/cluster."""
    pom = HERE / "java/pom.xml"

    def fetch(folder: Path) -> None:
        maven = (from_conda_forge("mvn", "maven"), "--quiet", "--batch-mode", "--file", pom)
        goal = ("dependency:copy-dependencies", f"-DoutputDirectory={folder}")
        output_of(*maven, *goal, env={"JAVA_HOME": str(java().path.parents[1])})

    folder = made_from(pom, "kafka", fetch)
    javac = (java().path.with_name("javac"), "-proc:none", "-cp", folder / "*")
    output_of(*javac, "-d", folder, *HERE.glob("java/*.java"), CLUSTER_TESTS / "JavaClient.java")
    [client] = folder.glob("kafka-clients-*.jar")
    return Tool(folder, f"Apache Kafka {client.stem.rpartition('-')[2]} on {java().credit}")


@cache
def librdkafka() -> Tool:
    """A Python with confluent-kafka, in the version that the other tests use."""
    requirements = ROOT / "tests/interop/requirements.txt"

    def make(folder: Path) -> None:
        [package] = re.findall(r"^confluent-kafka==\S+", requirements.read_text(), re.MULTILINE)
        output_of(sys.executable, "-m", "venv", folder)
        output_of(folder / "bin/python", "-m", "pip", "install", "--quiet", package)

    python = made_from(requirements, "librdkafka", make) / "bin/python"
    version = output_of(python, "-c", "import confluent_kafka as it; print(it.libversion()[0])")
    return Tool(python, f"librdkafka {version.strip()}")


@cache
def librdkafka_producer() -> Tool:
    """rdkafka.c, built against the library that lies beside kcat, which must have its headers."""
    source, prefix = HERE / "rdkafka.c", kcat().path.resolve().parents[1]

    def build(folder: Path) -> None:
        library = (f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib")
        flags = ("-O2", "-Wall", "-Wextra", "-Werror")
        output_of("cc", *flags, "-o", folder / "rdkafka", source, *library, "-lrdkafka")

    version = version_of(kcat().path, "-V", after="librdkafka ")
    return Tool(made_from(source, "rdkafka", build) / "rdkafka", f"librdkafka {version}")


@cache
def nats_server() -> Tool:
    return from_go_module("nats-server", "github.com/nats-io/nats-server/v2", "2.15.2")


@cache
def nats_cli() -> Tool:
    return from_go_module("nats", "github.com/nats-io/natscli/nats", "0.5.1")


@cache
def openssl() -> Tool:
    return Tool(from_conda_forge("openssl", "openssl"))


@cache
def redis() -> Tool:
    """The folder with redis-server, redis-cli and redis-benchmark."""
    server = from_conda_forge("redis-server", "redis-server")
    for program in ("redis-cli", "redis-benchmark"):
        if not server.with_name(program).exists():
            raise BenchError(f"there is no {program} beside {server}; install Redis's tools")
    return Tool(server.parent, f"Redis {version_of(server)}")


@cache
def kcat() -> Tool:
    program = from_conda_forge("kcat", "kafkacat")
    return Tool(program, f"kcat on librdkafka {version_of(program, '-V', after='librdkafka ')}")


@cache
def plotting_python() -> Tool:
    requirements = HERE / "requirements.txt"

    def make(folder: Path) -> None:
        output_of(sys.executable, "-m", "venv", folder)
        output_of(folder / "bin/python", "-m", "pip", "install", "--quiet", "-r", requirements)

    return Tool(made_from(requirements, "matplotlib", make) / "bin/python")
