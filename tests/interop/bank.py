"""A bank whose tellers and broker are killed at random, and an audit of its books.

A teller is a program that reads `FROM TO AMOUNT` from the topic `transfers` in the group `tellers`.
For each it writes `-AMOUNT PARTITION/OFFSET` with the key FROM to `entries`, and the same with `+`
and the key TO. Its last argument is its transactional id.
"""

import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
from processes import eventually
from tidelog.v1 import common_pb2, groups_pb2, log_pb2, transactions_pb2

ACCOUNTS = [f"account-{number}" for number in range(50)]
TELLERS = 3
PARTITIONS = 6


class Teller:
    def __init__(self, command, id):
        self.id = id
        self._command = [*command, id]
        self._start()

    def _start(self):
        self.since_ms = time.time() * 1000
        self._process = subprocess.Popen(self._command)

    def check(self):
        assert self._process.poll() is None, f"{self.id} ended by itself"

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.check()
        self.kill()
        self._start()


@contextmanager
def transfers_flowing(broker):
    stopping = threading.Event()

    def transfer():
        payer, payee = random.sample(ACCOUNTS, 2)
        line = f"{payer} {payee} {random.randint(1, 999)}"
        return common_pb2.Record(key=payer.encode(), value=line.encode())

    def flow():
        while not stopping.wait(0.02):
            records = [transfer() for _ in range(10)]
            # Whether these were stored does not matter, since the audit goes by the topic.
            with suppress(grpc.RpcError):
                broker.log.Produce(log_pb2.ProduceRequest(topic="transfers", records=records))

    with ThreadPoolExecutor() as pool:
        flowing = pool.submit(flow)
        try:
            yield
        finally:
            stopping.set()
            flowing.result()


class Bank:
    def __init__(self, broker, tellers):
        self._broker, self._tellers = broker, tellers

    def posted(self):
        """How many transfers lie before the tellers' bookmarks."""
        for teller in self._tellers:
            teller.check()
        request = groups_pb2.GetBookmarksRequest(group="tellers")
        return sum(it.offset for it in self._broker.groups.GetBookmarks(request).bookmarks)

    def working(self):
        """The tellers that have opened a transaction since they started."""
        ids = self._broker.transactions.ListTransactions(transactions_pb2.ListTransactionsRequest())
        opened = {it.id: it.start_time for it in ids.transactions}
        return [it for it in self._tellers if opened.get(it.id, 0) > it.since_ms]

    def kill_one(self, is_the_broker):
        """Strikes at a random moment, once work has resumed, and not at a teller that is idle."""
        before = self.posted()
        eventually(lambda: self.posted() > before and bool(self.working()), True)
        victim = self._broker if is_the_broker else random.choice(self.working() or self._tellers)
        time.sleep(random.uniform(0, 0.3))
        victim.restart()

    def audit(self):
        """Gives the number of transfers, and of entries that were aborted."""
        expected = Counter()
        transfers = self._broker.values("transfers", "-f", r"%v %p/%o\n")
        for payer, payee, amount, source in map(str.split, transfers):
            expected.update([f"{payer} -{amount} {source}", f"{payee} +{amount} {source}"])
        eventually(self.posted, len(transfers))
        eventually(self._is_stable, True)

        entries = Counter(self._broker.values("entries", "-f", r"%k %v\n"))
        lost, repeated = expected - entries, entries - expected
        assert not lost and not repeated
        written = self._broker.values("entries", "--uncommitted")
        return len(transfers), len(written) - entries.total()

    def _is_stable(self):
        """A dead teller's transaction holds readers back until its successor has started."""
        partitions = self._broker.json("topic", "describe", "entries")["partitions"]
        return all(it["stable_offset"] == it["end_offset"] for it in partitions)


def run_bank(broker, command, kills):
    """A third of the kills are the broker's. Every transfer must be posted exactly once."""
    for topic in ("transfers", "entries"):
        broker.cli("topic", "create", topic, "-p", PARTITIONS)
    turns = [turn % 3 == 0 for turn in range(kills)]
    random.shuffle(turns)
    with ExitStack() as stack:
        tellers = [Teller(command, f"teller-{number}") for number in range(TELLERS)]
        for teller in tellers:
            stack.callback(teller.kill)
        bank = Bank(broker, tellers)
        with transfers_flowing(broker):
            for is_the_broker in turns:
                bank.kill_one(is_the_broker)
        transfers, aborted = bank.audit()
    print(f"{kills} kills, {sum(turns)} of the broker: {transfers} transfers posted once each")
    print(f"{aborted} entries were aborted")
