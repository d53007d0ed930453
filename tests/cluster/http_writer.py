"""A producer that knows nothing of clusters: it posts to one node, and never retries."""

import http.client
import json
import threading
from queue import SimpleQueue

from nodes import Node
from programs import Progress


class HttpWriter(Progress):
    def __init__(self, topic: str, partitions: int, node: Node) -> None:
        super().__init__("HTTP writer", partitions)
        self._path = f"/v1/topics/{topic}/records"
        self._node = node
        # This is held for as long as a request is under way.
        self._node_lock = threading.Lock()
        # The rounds to send, and then `None`.
        self._due: SimpleQueue[int | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()

    def talk_to(self, node: Node) -> None:
        """Returns once no request to the earlier node is under way."""
        with self._node_lock:
            self._node = node

    def send(self, number: int) -> None:
        self._due.put(number)

    def _write(self) -> None:
        while True:
            due = [self._due.get()]
            while not self._due.empty():
                due.append(self._due.get())
            if rounds := [number for number in due if number is not None]:
                with self._node_lock:
                    self._post(rounds)
            if None in due:
                return

    def _post(self, rounds: list[int]) -> None:
        partitions = range(len(self.times))
        records = [{"partition": it, "value": str(n)} for n in rounds for it in partitions]
        try:
            with self._node.request(self._path, records) as response:
                status, body = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            self.fail(f"had no answer from {self._node.host} to round {rounds[0]}: {error!r}")
            return
        if status != http.client.OK:
            self.fail(f"got {status} from {self._node.host} for round {rounds[0]}: {body!r}")
            return
        for record, stored in zip(records, json.loads(body)["records"], strict=True):
            self.note(f"{stored['partition']} {stored['offset']} {record['value']}")

    def finish(self) -> None:
        self._due.put(None)
        self._thread.join()
        self.rounds()

    def kill(self) -> None:
        self._due.put(None)
