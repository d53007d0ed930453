"""Sets each row beside an earlier build of Tidelog, in place of its usual yardstick."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from model import Family, Round, Row
from process import fresh_folder


def against(binary: Path, family: Family) -> Family:
    @cache
    def twin(round: Round) -> Round:
        """The same round for the earlier build, with a folder and lasting state of its own."""
        if binary not in round.kept:
            round.kept[binary] = (round.cleanup.enter_context(fresh_folder(round.folder)), {})
        folder, kept = round.kept[binary]
        return Round(replace(round.plan, binary=binary), folder, round.cleanup, kept)

    def paired(row: Row) -> Row:
        return replace(
            row,
            yardstick="The baseline",
            theirs=lambda round: row.ours(twin(round)),
            target=None,
        )

    rows = [paired(row) for row in family.rows]
    return replace(family, rows=rows, disk_bytes=2 * family.disk_bytes)
