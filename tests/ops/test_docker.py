"""The settings in docker/, against the real binary. No image is built."""

import json
import re

import yaml

from servers import ROOT, output

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"(TIDELOG_\w+)=(\S+)", DOCKERFILE))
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
