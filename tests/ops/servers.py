"""A real broker and a real Prometheus, each in a folder and on loopback ports of its own."""

import base64
import json
import shutil
import ssl
import subprocess
import time
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DEADLINE_SECONDS = 60
PASSWORD = "the first admin's password"


def output(*command, stdin="", env=None):
    done = subprocess.run(
        command, input=stdin, env=env, text=True, capture_output=True, timeout=DEADLINE_SECONDS
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for(what, look):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            pytest.fail(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


def samples(text):
    pairs = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in pairs}


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


ADMIN = basic("admin", PASSWORD)


class Server:
    """A process that logs JSON to standard error."""

    def __init__(self, command, folder, env):
        self._log = folder / "log.jsonl"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=folder, env=env, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        # pytest shows this only if the test fails.
        print(self._log.read_text())

    def kill(self):
        self._process.kill()
        self._process.wait()

    def terminate(self):
        self._process.terminate()
        return self.exit_status()

    def exit_status(self):
        return self._process.wait(DEADLINE_SECONDS)

    def events(self):
        *whole_lines, _ = self._log.read_text().split("\n")
        assert self._process.poll() is None, whole_lines
        return [json.loads(line) for line in whole_lines]

    def event(self, **fields):
        """Waits for the first one that has these fields."""

        def look():
            return next((it for it in self.events() if fields.items() <= it.items()), None)

        return wait_for(fields, look)


class Broker(Server):
    """A broker whose first admin has PASSWORD. It has TLS unless `ca` is None."""

    def __init__(self, command, folder, env, ca):
        super().__init__(command, folder, env)
        self._binary, self.ca = command[0], ca

    def address(self, listener):
        return self.event(message="listening")[listener]

    def request(self, method, path, body=None, login=None):
        if self.ca:
            context = ssl.create_default_context(cafile=self.ca)
            peer = HTTPSConnection(self.address("http"), context=context, timeout=DEADLINE_SECONDS)
        else:
            peer = HTTPConnection(self.address("http"), timeout=DEADLINE_SECONDS)
        headers = {"Content-Type": "application/json"} | ({"Authorization": login} if login else {})
        try:
            peer.request(method, path, body and json.dumps(body), headers)
            reply = peer.getresponse()
            return reply.status, reply.read().decode()
        finally:
            peer.close()

    def call(self, method, path, body=None, login=ADMIN):
        status, text = self.request(method, path, body, login)
        assert status < 300, text
        return text

    def client_env(self):
        return {
            "TIDELOG_BROKER": self.address("grpc"),
            "TIDELOG_USER": "admin",
            "TIDELOG_PASSWORD": PASSWORD,
        } | ({"TIDELOG_TLS_CA": str(self.ca)} if self.ca else {})

    def cli(self, *arguments, stdin=""):
        return output(self._binary, *arguments, stdin=stdin, env=self.client_env())

    def add_user(self, name, *rules):
        """Returns its token. A rule is such as `read --topic orders`."""
        self.cli("user", "create", name, "--no-password")
        for rule in rules:
            self.cli("acl", "grant", name, *rule.split())
        return self.cli("token", "create", name).strip()

    def add_topic(self, name, records=(), **fields):
        self.call("POST", "/v1/topics", {"name": name, **fields})
        if records:
            self.append(name, records)

    def append(self, topic, records, login=ADMIN):
        self.call("POST", f"/v1/topics/{topic}/records", records, login)

    def commit(self, group, topic, *offsets):
        marks = [{"topic": topic, "partition": n, "offset": it} for n, it in enumerate(offsets)]
        self.call("POST", f"/v1/groups/{quote(group, safe='')}/bookmarks", {"bookmarks": marks})

    def metrics(self, login=ADMIN):
        return self.call("GET", "/metrics", login=login)


def copy_example_config(folder, token, ca):
    """Puts it beside the files that it names."""
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    shutil.copy(ca, folder / "tidelog-ca.pem")
    (folder / "tidelog.token").write_text(token + "\n")
    return folder / "prometheus.yaml"


class Prometheus(Server):
    """It has the example's configuration, with other targets and shorter intervals."""

    def __init__(self, folder, brokers, token):
        path = copy_example_config(folder, token, brokers[0].ca)
        config = yaml.safe_load(path.read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        [job] = config["scrape_configs"]
        job["static_configs"] = [{"targets": [it.address("http") for it in brokers]}]
        self._targets = len(brokers)
        path.write_text(yaml.safe_dump(config))
        command = [
            shutil.which("prometheus"),
            f"--config.file={path}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--web.listen-address=127.0.0.1:0",
            "--log.format=json",
        ]
        super().__init__(command, folder, {})

    def api(self, path, **query):
        self.event(msg="Server is ready to receive web requests.")
        peer = HTTPConnection(self.event(msg="Listening on")["address"], timeout=DEADLINE_SECONDS)
        try:
            peer.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            reply = json.load(peer.getresponse())
        finally:
            peer.close()
        assert reply["status"] == "success", (query, reply)
        return reply["data"]

    def next_scrape(self):
        """Waits until each target has had one that begins after this call, and succeeds."""
        # Prometheus moves a scrape's time by a few milliseconds to keep the intervals even.
        now = time.time() + 0.02

        def look():
            found = self.api("query", query="up[1m]")["result"]
            times = [[at for at, up in it["values"] if at > now and up == "1"] for it in found]
            return len(times) == self._targets and all(times) and max(it[0] for it in times)

        return Scrape(self, wait_for("a scrape", look))


class Scrape:
    """Answers queries as of one scrape."""

    def __init__(self, prometheus, at):
        self._prometheus, self.at = prometheus, at

    def query(self, expression):
        return self._prometheus.api("query", query=expression, time=self.at)["result"]

    def __getitem__(self, expression):
        [found] = self.query(expression)
        return float(found["value"][1])
