"""The raw limits: what probe.c does with a socket and a file, and no broker."""

import json
from typing import Any

import install
from loads import LARGE, warm_pages
from model import Figure, Round
from process import Run, fresh_folder, output_of

ACKS_PER_SECOND = 500


def report_of(round: Round, mode: str, *arguments: int) -> Any:
    with fresh_folder(round.folder) as folder:
        return json.loads(output_of(install.probe().path, mode, folder / "file", *arguments))


def raw_throughput(round: Round, mode: str, records: int) -> Figure:
    """Moves as many bytes as that many large values have."""
    warm_pages(round)
    report = report_of(round, mode, records * LARGE.bytes)
    run = Run(records, report["seconds"], report["server_cpu"], report["client_cpu"])
    return LARGE.throughput(run)


def raw_ack_us(round: Round, mode: str, acks: int) -> float:
    return float(report_of(round, mode, acks, ACKS_PER_SECOND)["p50_us"])
