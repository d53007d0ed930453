"""The Helm chart, against Helm, the schemas and the real binary. No Kubernetes is involved."""

import json
import subprocess

import kubernetes_validate
import pytest

from clusters import CHART, REQUIRED_VALUES, ZONE, helm_flags, render
from pods import Pod
from servers import PASSWORD, output, wait_for

EVERY_OPTION = {
    "image.tag": "1.2.3",
    "image.pullSecrets": ["pull"],
    "replicas": 5,
    "secrets.tls": "",
    "plaintext": True,
    "advertisedHost": "$(POD_NAME).example.com",
    "rackLabel": ZONE,
    "antiAffinity": "preferred",
    "settings": {"limits.producers": 2000000, "retention.paused": True, "log.level": "warn"},
    "storage.className": "fast",
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "brokers", "operator": "Exists"}],
    "podAnnotations": {"team": "data"},
    "priorityClassName": "high",
    "backup.tokenSecret": "tidelog-backup",
}


@pytest.fixture(scope="module")
def objects():
    return render({"backup.tokenSecret": "tidelog-backup"})


def templates(objects):
    nodes = objects["StatefulSet", "log"]["spec"]["template"]
    return nodes, objects["CronJob", "log-backup"]["spec"]["jobTemplate"]["spec"]["template"]


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "options"])
def test_helm_and_the_schemas_accept_it(values):
    output("helm", "lint", "--strict", CHART, *helm_flags(REQUIRED_VALUES | values))
    for it in render(values).values():
        for version in ("1.28", "1.37"):
            kubernetes_validate.validate(it, version, strict=True)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "") for key in REQUIRED_VALUES),
        ("replicas", 2),
        ("replica", 4),
        ("advertisedHost", "one.example.com"),
    ],
)
def test_a_missing_or_wrong_value_is_refused_by_name(key, value):
    command = ["helm", "template", CHART, *helm_flags(REQUIRED_VALUES | {key: value})]
    done = subprocess.run(command, text=True, capture_output=True)
    assert done.returncode != 0
    assert key in done.stderr


def test_the_options_become_settings(binary, tmp_path):
    secrets = {"tidelog-cluster": {"secret": "s" * 16}, "tidelog-admin": {"password": PASSWORD}}
    fields = {"metadata.name": "log-4", f"metadata.labels['{ZONE}']": "east"}
    pod = Pod(templates(render(EVERY_OPTION))[0], tmp_path, secrets, fields)
    found = json.loads(output(binary, "config", "print", "--json", *pod.args[1:], env=pod.env))
    expected = {
        "limits.producers": "2000000",
        "retention.paused": "true",
        "log.level": "warn",
        "cluster.rack": "east",
        "cluster.peer": "log-4.log-nodes.ns.svc.cluster.local:7471",
        "kafka.advertised": "log-4.example.com:9092",
        "grpc.advertised": "log-4.example.com:7470",
        "tls.cert_file": "off",
        "auth.allow_anonymous": "false",
    }
    assert {key: found[key] for key in expected} == expected
    assert pod.container["readinessProbe"]["httpGet"]["scheme"] == "HTTP"


def test_nodes_start_together_and_find_each_other_before_they_are_ready(objects):
    nodes = objects["StatefulSet", "log"]["spec"]
    names = objects["Service", nodes["serviceName"]]["spec"]
    assert nodes["podManagementPolicy"] == "Parallel"
    assert (names["clusterIP"], names["publishNotReadyAddresses"]) == ("None", True)
    assert not objects["Service", "log"]["spec"].keys() & {"type", "publishNotReadyAddresses"}
    startup = nodes["template"]["spec"]["containers"][0]["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] > 365 * 86400


def test_every_selector_finds_the_nodes_and_not_the_backups(objects):
    nodes, backups = templates(objects)
    budget = objects["PodDisruptionBudget", "log"]["spec"]
    policy = objects["NetworkPolicy", "log"]["spec"]
    [peers] = [it for it in policy["ingress"] if {"port": 7471} in it["ports"]]
    affinity = nodes["spec"]["affinity"]["podAntiAffinity"]
    [apart] = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
    assert (budget["maxUnavailable"], apart["topologyKey"]) == (1, "kubernetes.io/hostname")
    for selector in (
        objects["Service", "log"]["spec"]["selector"],
        objects["Service", "log-nodes"]["spec"]["selector"],
        objects["StatefulSet", "log"]["spec"]["selector"]["matchLabels"],
        budget["selector"]["matchLabels"],
        policy["podSelector"]["matchLabels"],
        peers["from"][0]["podSelector"]["matchLabels"],
        apart["labelSelector"]["matchLabels"],
        nodes["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ):
        assert selector.items() <= nodes["metadata"]["labels"].items()
        assert not selector.items() <= backups["metadata"]["labels"].items()


def test_pods_are_confined(objects):
    for pod in (it["spec"] for it in templates(objects)):
        assert pod["enableServiceLinks"] is False
        assert pod["securityContext"]["runAsNonRoot"]
        assert all(it["securityContext"]["readOnlyRootFilesystem"] for it in pod["containers"])


def test_scaling_restarts_no_pod(objects):
    assert (
        render({"replicas": 7})["StatefulSet", "log"]["spec"]["template"] == templates(objects)[0]
    )


def test_the_pods_form_a_cluster_with_racks_and_logins(binary, cluster):
    cluster.check_addresses_and_logins()
    assert {it["rack"] for it in cluster.status(0)["nodes"]} == {"zone-0", "zone-1", "zone-2"}
    assert all(cluster.passes(n, "startupProbe") for n in cluster.nodes)
    # As `kubectl exec` runs it.
    env = cluster.env(0) | {"TIDELOG_PASSWORD": PASSWORD}
    output(binary, "cluster", "status", "--user", "admin", "--wait", "1m", env=env)


def test_a_rolling_update_that_waits_only_for_readiness_loses_no_write(cluster):
    cluster.restart_each_while_writing()


def test_a_fourth_pod_joins_and_stays_out_once_it_is_removed(cluster):
    cluster.start_all([3])
    assert [it["state"] for it in cluster.status(3)["nodes"]] == ["up"] * 4
    peer = cluster.env(3)["TIDELOG_CLUSTER_PEER"]
    cluster.nodes[0].cli("cluster", "remove", peer, "--yes")
    assert cluster.nodes[3].exit_status() == 0
    # Kubernetes starts it again until the StatefulSet is scaled down.
    assert cluster.start(3).exit_status() == 1
    del cluster.nodes[3]
    wait_for("three nodes", lambda: len(cluster.status(0)["nodes"]) == 3)


def test_the_cron_job_makes_a_backup_that_can_be_restored(binary, cluster, tmp_path):
    node = cluster.nodes[1]
    node.cli("user", "create", "backup", "--admin", "--no-password")
    token = {"token": node.cli("token", "create", "backup").strip()}
    job = Pod(templates(cluster.objects)[1], tmp_path, cluster.secrets | {"tidelog-backup": token})
    assert job.env["TIDELOG_BROKER"] == "log.ns.svc:7470"
    output(binary, *job.args, env=job.env | {"TIDELOG_BROKER": node.address("grpc")})
    output(binary, "restore", "--from", job.args[-1], "--data-dir", tmp_path / "restored")
