"""The settings in docker/, against the real binary. No image is built."""

import json
import re
import subprocess
import tomllib
from pathlib import PurePath

import pytest
import yaml

from clusters import COMPOSE_CONFIG, COMPOSE_ENV, DOCKERFILE, IMAGE_ENV, Compose
from servers import ROOT, output

COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["tidelog"]


def settings(binary, env):
    found = json.loads(output(binary, "config", "print", "--json", env=env))
    assert env.keys() <= {"TIDELOG_" + key.replace(".", "_").upper() for key in found}
    return found


def listeners(settings):
    return {settings[f"{it}.listen"] for it in ("grpc", "kafka", "http")}


def test_the_image_exposes_its_listeners_and_lets_no_stranger_in(binary):
    found = settings(binary, IMAGE_ENV)
    exposed = re.search(r"^EXPOSE (.*)", DOCKERFILE, re.MULTILINE)[1].split()
    assert listeners(found) == {f"0.0.0.0:{port}" for port in exposed}
    assert found["auth.allow_anonymous"] == "false"


def test_compose_publishes_each_listener_on_loopback_only(binary):
    env = {name: value for name, value in COMPOSE["environment"].items() if value is not None}
    published = [it.split(":") for it in COMPOSE["ports"]]
    assert {host for host, _, _ in published} == {"127.0.0.1"}
    inside = {f"0.0.0.0:{port}" for _, _, port in published}
    assert listeners(settings(binary, IMAGE_ENV | env)) == inside


def test_the_images_health_check_needs_no_login(binary, broker):
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    env = {"TIDELOG_BROKER": broker.address("grpc"), "TIDELOG_TLS_CA": str(broker.ca)}
    output(binary, *arguments, env=IMAGE_ENV | env)


def test_the_build_is_given_every_crate():
    assert re.search(r"^COPY \. \.$", DOCKERFILE, re.MULTILINE)
    ignored = (ROOT / ".dockerignore").read_text().split()
    for crate in tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]:
        for folder in (PurePath(crate), *PurePath(crate).parents[:-1]):
            assert not [it for it in ignored if folder.match(it)], crate


@pytest.mark.parametrize("missing", COMPOSE_ENV)
def test_the_cluster_needs_a_secret_and_a_password(missing):
    env = COMPOSE_ENV | {missing: ""}
    done = subprocess.run(COMPOSE_CONFIG, env=env, text=True, capture_output=True)
    assert done.returncode != 0
    assert missing in done.stderr


def test_the_cluster_asks_for_logins_and_takes_writes_through_a_rolling_restart(binary, tmp_path):
    with Compose(binary, tmp_path) as cluster:
        for service in cluster.services:
            assert "depends_on" not in service
            published = {(it["host_ip"], it["target"]) for it in service["ports"]}
            assert published == {("127.0.0.1", port) for port in (7470, 7480, 9092)}
        assert len({it["volumes"][0]["source"] for it in cluster.services}) == 3
        cluster.start_all()
        cluster.check_addresses_and_logins()
        cluster.restart_each_while_writing()
