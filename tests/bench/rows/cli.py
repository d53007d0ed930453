"""`tidelog produce` and `tidelog consume` on a large file, beside kcat on the same broker."""

import filecmp
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import install
from loads import SMALL, TOPIC, amount, random_lines, warm_pages, write_lines
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import BenchError
from servers.tidelog import Tidelog, tidelog

LINES = 3_000_000
KCAT_PRODUCER = (
    "enable.idempotence=true",
    "linger.ms=10",
    f"batch.size={1 << 20}",
    "batch.num.messages=100000",
    f"message.max.bytes={16 << 20}",
    "queue.buffering.max.messages=500000",
)
KCAT_CONSUMER = (
    f"fetch.message.max.bytes={4 << 20}",
    # It learns of the end only from a fetch that has waited in vain.
    "fetch.wait.max.ms=10",
    # It stops fetching for a whole second whenever its queue is full.
    "queued.min.messages=10000000",
    "queued.max.messages.kbytes=2097151",
)

Command = tuple[object, ...]
# The commands that send a file and that print the topic.
Commands = Callable[[Tidelog, Path], tuple[Command, Command]]


def own_commands(broker: Tidelog, file: Path) -> tuple[Command, Command]:
    return broker.command("produce", TOPIC, "--file", file), broker.command("consume", TOPIC, "-e")


def kcat_commands(broker: Tidelog, file: Path) -> tuple[Command, Command]:
    def kcat(mode: str, settings: tuple[str, ...], *flags: object) -> Command:
        target = ("-F", os.devnull, "-b", broker.kafka_address, "-t", TOPIC, "-q")
        return (install.kcat().path, mode, *target, *(f"-X{it}" for it in settings), *flags)

    return kcat("-P", KCAT_PRODUCER, "-l", file), kcat("-C", KCAT_CONSUMER, "-e")


@lasting
def large_file(round: Round) -> Iterator[Path]:
    lines = cycle(random_lines(round, SMALL).read_text().splitlines())
    file = write_lines(round.folder / "large.txt", islice(lines, round.plan.scaled(LINES)))
    os.sync()
    yield file


@cache
def round_trip(commands: Commands, round: Round) -> dict[str, Figure]:
    file, lines = large_file(round), round.plan.scaled(LINES)
    with tidelog(round) as broker:
        broker.create_topic("async")
        produce, consume = commands(broker, file)
        warm_pages(round)
        produced = broker.server.time(lines, *produce)
        broker.expect_stored(lines)
        os.sync()
        copy = broker.folder / "copy.txt"
        with copy.open("wb") as output:
            consumed = broker.server.time(lines, *consume, stdout=output)
        if not filecmp.cmp(file, copy, shallow=False):
            raise BenchError(f"{consume[0]} did not print the lines that were sent")
    return {"produce": SMALL.throughput(produced), "consume": SMALL.throughput(consumed)}


def family(plan: Plan) -> Family:
    rows = [
        Row(
            f"cli-{verb}",
            work,
            yardstick,
            SMALL.unit,
            part(partial(round_trip, own_commands), verb),
            part(partial(round_trip, kcat_commands), verb),
            Target(">", 1),
            [install.kcat],
        )
        for verb, work, yardstick in [
            ("produce", "`tidelog produce --file`", "`kcat -P -l`"),
            ("consume", "`tidelog consume -e`", "`kcat -C -e`"),
        ]
    ]
    lines = plan.scaled(LINES)
    method = [
        f"{lines:,} lines of 100 B, {amount(lines * (SMALL.bytes + 1))} in all, go to one `async` "
        "partition on Tidelog and back to a file, which must equal the first. Each command is "
        "timed from its start to its exit. Tidelog's have their defaults. kcat is idempotent, with "
        "batches of 1 MiB, `linger.ms=10`, fetches of 4 MiB and a queue that never fills."
    ]
    return Family("cli", "The command line", method, rows, plan.scaled(3e9))
