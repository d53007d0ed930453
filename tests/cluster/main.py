"""Kills, restarts, adds or removes the nodes of a cluster while clients work."""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import kills
import resize
import rolling
from load import Load, Shape
from nodes import Cluster
from processes import Failure

# Frequent rounds time an outage closely.
NARROW = Shape(partitions=3, round_seconds=0.02)
# With four clients and five nodes, one leader is 8% of a node's share.
WIDE = Shape(partitions=16, round_seconds=0.25)


def run(options: argparse.Namespace, folder: Path, cleanup: ExitStack) -> None:
    cluster = Cluster(options.binary, folder, options.set)
    cleanup.callback(cluster.kill)
    cluster.wait_until_whole()
    is_planned = options.resize or options.rolling
    load = Load(cluster, options.classpath, folder, WIDE if is_planned else NARROW)
    cleanup.callback(load.kill)
    if is_planned:
        # A writer that never retries can be spared errors only when a change is planned.
        writer = load.add_http_writer()
    load.start()

    if options.resize:
        resize.run(cluster, load, writer)
    elif options.rolling:
        rolling.run(cluster, load, writer)
    else:
        kills.run(cluster, load, options.kills, options.freeze)
    records = load.finish()
    print(f"Each of {records} records was acknowledged, stored and read once, and in order.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/cluster/run", description=__doc__)
    parser.add_argument(
        "--kills", type=int, default=6, help="how many kills or freezes (default: 6)"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--freeze", action="store_true", help="use SIGSTOP in place of kill -9")
    mode.add_argument("--rolling", action="store_true", help="restart each node with SIGTERM")
    mode.add_argument("--resize", action="store_true", help="grow to five nodes, and shrink again")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for the nodes"
    )
    parser.add_argument("--binary", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--classpath", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="tidelog-cluster-"))
    try:
        with ExitStack() as cleanup:
            run(options, folder, cleanup)
    except Failure as failure:
        print(f"FAILED: {failure}\nThe logs and the data are in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
