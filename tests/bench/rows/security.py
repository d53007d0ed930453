"""What logins, rules, metrics and TLS cost.

The machine varies by more than the few percent that are looked for. So the brokers take many short
turns, in an order that changes, and each side's figure is its median turn.
"""

import json
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median
from threading import Event
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import install
from loads import LARGE, SMALL, TOPIC, Size, amount
from model import Family, Figure, Plan, Round, Row, Target, lasting, part
from process import LOOPBACK, Run, fresh_folder, output_of
from servers.tidelog import Tidelog

TURNS = 40
TURN_BYTES = 100e6
SMALL_BATCH = "4KiB"
RULES = 1000
SCRAPE_SECONDS = 0.1
LOADS: dict[str, tuple[Size, tuple[str, ...]]] = {
    "100": (SMALL, ()),
    "1k": (LARGE, ()),
    "small-batches": (LARGE, ("--batch-bytes", SMALL_BATCH)),
}


def call(broker: Tidelog, path: str, body: Any = None) -> bytes:
    request = Request(f"http://{broker.http_address}{path}", body and json.dumps(body).encode())
    request.add_header("Authorization", f"Bearer {broker.login.get('TIDELOG_TOKEN', '')}")
    with build_opener(ProxyHandler({})).open(request) as reply:
        return bytes(reply.read())


def lock(broker: Tidelog) -> None:
    """Has its commands log in as a user who has many rules."""
    broker.login |= {"TIDELOG_USER": "admin", "TIDELOG_PASSWORD": "benchmark"}
    broker.ask("user", "create", "app", "--no-password")
    admin, app = (broker.ask("token", "create", user)["token"] for user in ("admin", "app"))
    broker.login |= {"TIDELOG_USER": "", "TIDELOG_TOKEN": admin}
    for pattern in [*(f"{TOPIC}-{number}*" for number in range(RULES - 1)), f"{TOPIC}*"]:
        rule = {"user": "app", "right": "admin", "resource": "topic", "pattern": pattern}
        call(broker, "/v1/acls", rule)
    broker.login["TIDELOG_TOKEN"] = app


def make_certificate(folder: Path) -> tuple[Path, Path]:
    certificate, key = folder / "broker.pem", folder / "broker.key"
    output_of(
        *(install.openssl().path, "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
        *("-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{LOOPBACK}"),
        *("-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key),
    )
    return certificate, key


@lasting
def brokers(round: Round) -> Iterator[dict[str, Tidelog]]:
    with ExitStack() as life:

        def start(binary: Path, *settings: str) -> Tidelog:
            return Tidelog(binary, life.enter_context(fresh_folder(round.folder)), life, *settings)

        password = round.folder / "password"
        password.write_text("benchmark")
        certificate, key = make_certificate(round.folder)
        sides = {
            "open": start(round.plan.binary),
            "locked": start(round.plan.binary, f"auth.admin_password_file={password}"),
            "tls": start(round.plan.binary, f"tls.cert_file={certificate}", f"tls.key_file={key}"),
        }
        lock(sides["locked"])
        sides["tls"].login["TIDELOG_TLS_CA"] = str(certificate)
        yield sides


@contextmanager
def polled(broker: Tidelog, path: str) -> Iterator[None]:
    done = Event()

    def scrape() -> None:
        while not done.wait(SCRAPE_SECONDS):
            call(broker, path)

    with ThreadPoolExecutor() as pool:
        scraper = pool.submit(scrape)
        try:
            yield
        finally:
            done.set()
        scraper.result()


def turn(side: str, load: str, round: Round) -> dict[str, Run]:
    broker, (size, flags) = brokers(round)[side], LOADS[load]
    records = round.plan.scaled(TURN_BYTES / size.bytes / (8 if flags else 1))
    broker.create_topic("async")
    # The poller shares the cores, so every side has one.
    with (
        polled(broker, "/metrics")
        if side == "locked"
        else polled(brokers(round)["open"], "/healthz")
    ):
        runs = {
            "produce": broker.produce(records, size, *flags),
            "consume": broker.consume(records),
        }
    broker.ask("topic", "delete", TOPIC, "--yes")
    return runs


def middle(turns: list[Figure]) -> Figure:
    cpu = zip(*(it.cpu for it in turns), strict=True)
    return Figure(median(it.value for it in turns), [median(side) for side in cpu])


@cache
def figures(load: str, round: Round) -> dict[str, Figure]:
    sides, (size, _) = list(brokers(round)), LOADS[load]
    turns: dict[str, list[Figure]] = {}
    for _ in range(round.plan.scaled(TURNS)):
        for side in random.sample(sides, len(sides)):
            for verb, run in turn(side, load, round).items():
                turns.setdefault(f"{side}-{verb}", []).append(size.throughput(run))
    return {name: middle(all) for name, all in turns.items()}


def family(plan: Plan) -> Family:
    pairs = [
        ("locked", "with rules and scrapes", "open", "Itself open", Target("≥", 0.97)),
        ("tls", "over TLS", "open", "Itself in the clear", Target("≥", 0.85)),
    ]
    rows = [
        Row(
            f"{ours}-{theirs}-{verb}-{load}",
            f"{verb.title()} {size.words}{f' in {SMALL_BATCH} batches' * bool(flags)}, {words}",
            yardstick,
            size.unit,
            part(partial(figures, load), f"{ours}-{verb}"),
            part(partial(figures, load), f"{theirs}-{verb}"),
            # TLS has a target only for large batches.
            None if ours == "tls" and flags else target,
            [install.openssl],
        )
        for ours, words, theirs, yardstick, target in pairs
        for load, (size, flags) in LOADS.items()
        for verb in ("produce", "consume")
    ]
    method = [
        f"In a round, each broker has {plan.scaled(TURNS)} turns in a random order, and its figure "
        f"is the median. A turn fills an `async` topic with {amount(plan.scaled(TURN_BYTES))}, or "
        "an eighth of that in small batches, and reads it back.",
        f"With rules, the client has a token of a user with {RULES:,} prefix rules, and `/metrics` "
        f"is scraped every {SCRAPE_SECONDS} s; in the other turns the same program makes a health "
        "check. The counters cannot be turned off, so both sides pay for them. TLS is 1.3.",
    ]
    return Family("security", "Access control, metrics and TLS", method, rows, 2 * TURN_BYTES)
