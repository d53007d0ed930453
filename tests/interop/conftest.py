"""A real broker for each test, in a folder and on a port of its own."""

import json
import subprocess
import time

import grpc
import pytest
from tidelog.v1 import admin_pb2_grpc, groups_pb2_grpc, log_pb2_grpc

# Generous: it ends a hang, and asserts nothing about speed.
DEADLINE_SECONDS = 120


class Deadline(
    grpc.UnaryUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Gives every call the deadline."""

    def intercept_unary_unary(self, proceed, details, request):
        return proceed(details._replace(timeout=DEADLINE_SECONDS), request)

    intercept_stream_stream = intercept_unary_unary


class Broker:
    """A `tidelog serve`, and the generated stubs of its three services."""

    def __init__(self, binary, folder):
        self._command = [binary, "serve", "--grpc=localhost:0", "--kafka=localhost:0"]
        self._command.append("--set=log.format=json")
        self._folder = folder
        self._log = folder / "log.jsonl"

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, env={}, stderr=log)
        self.address = self._address()
        channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        channel = grpc.intercept_channel(channel, Deadline())
        self.admin = admin_pb2_grpc.AdminStub(channel)
        self.groups = groups_pb2_grpc.GroupsStub(channel)
        self.log = log_pb2_grpc.LogStub(channel)

    def kill(self):
        self._process.kill()
        self._process.wait()
        # pytest shows this only if the test fails.
        print(self._log.read_text())

    def _address(self):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            *whole_lines, _ = self._log.read_text().split("\n")
            for event in map(json.loads, whole_lines):
                if "grpc" in event:
                    return event["grpc"]
            time.sleep(0.01)
        pytest.fail("the broker did not start")


def pytest_addoption(parser):
    parser.addoption("--binary", help="the absolute path of the tidelog binary")


@pytest.fixture
def broker(request, tmp_path):
    broker = Broker(request.config.getoption("binary"), tmp_path)
    request.addfinalizer(broker.kill)
    broker.start()
    return broker
