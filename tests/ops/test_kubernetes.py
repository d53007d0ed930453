"""deploy/kubernetes, against Kubernetes' schemas and the real binary. There is no cluster."""

import kubernetes_validate
import pytest
import yaml

from pods import Pod
from servers import DEPLOY, PASSWORD, output

FOLDER = DEPLOY / "kubernetes"
FILES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
OBJECTS = {
    it["kind"]: it for name in FILES for it in yaml.safe_load_all((FOLDER / name).read_text())
}
BROKER = OBJECTS["StatefulSet"]["spec"]["template"]
BACKUP = OBJECTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]


@pytest.fixture
def secrets(tls):
    """As docs/deployment.md has them made."""
    return {
        "tidelog-tls": {it: (tls / it).read_text() for it in ("ca.crt", "tls.crt", "tls.key")},
        "tidelog-admin": {"password": PASSWORD + "\n"},
    }


@pytest.mark.parametrize("version", ["1.28", "1.37"])
@pytest.mark.parametrize("kind", OBJECTS)
def test_the_objects_fit_the_schema(kind, version):
    kubernetes_validate.validate(OBJECTS[kind], version, strict=True)


def test_the_schema_refuses_a_misspelt_field():
    service = OBJECTS["Service"]
    with pytest.raises(kubernetes_validate.ValidationError):
        misspelt = service | {"spec": service["spec"] | {"clusterIp": "None"}}
        kubernetes_validate.validate(misspelt, "1.37", strict=True)


def test_the_service_leads_to_each_listener_of_the_one_broker(tmp_path, secrets):
    service, brokers = OBJECTS["Service"], OBJECTS["StatefulSet"]["spec"]
    assert (brokers["replicas"], brokers["serviceName"]) == (1, service["metadata"]["name"])
    for selector in (service["spec"]["selector"], brokers["selector"]["matchLabels"]):
        assert selector.items() <= BROKER["metadata"]["labels"].items()
        assert not selector.items() <= BACKUP["metadata"]["labels"].items()
    pod = Pod(BROKER, tmp_path, secrets)
    ports = {pod.listener(it["targetPort"]): it["port"] for it in service["spec"]["ports"]}
    assert ports.keys() == {"grpc", "kafka", "http"}
    # A headless Service translates no port.
    assert ports == {it["name"]: it["containerPort"] for it in pod.container["ports"]}
    assert pod.env["TIDELOG_KAFKA_ADVERTISED"] == f"tidelog.tidelog.svc:{ports['kafka']}"


@pytest.mark.parametrize("template", [BROKER, BACKUP], ids=["broker", "backup"])
def test_pods_are_confined(template):
    pod = template["spec"]
    assert pod["enableServiceLinks"] is False
    assert pod["securityContext"]["runAsNonRoot"]
    assert all(it["securityContext"]["readOnlyRootFilesystem"] for it in pod["containers"])


def test_the_broker_passes_its_probes_and_restarts_without_the_admins_secret(
    binary, tls, tmp_path, secrets
):
    pod = Pod(BROKER, tmp_path, secrets)
    with pod.serve(binary, tls) as broker:
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = pod.container[name]["httpGet"]
            assert (pod.listener(probe["port"]), probe["scheme"]) == ("http", "HTTPS")
            assert broker.request("GET", probe["path"])[0] == 200
        assert broker.request("GET", "/v1/topics")[0] == 401
        broker.add_topic("kept", [{"value": "one"}])
        assert not [it for it in broker.events() if "TIDELOG_" in it["message"]]
        assert broker.terminate() == 0

    del secrets["tidelog-admin"]
    with Pod(BROKER, tmp_path, secrets).serve(binary, tls) as broker:
        assert broker.cli("consume", "kept", "-e") == "one\n"


def test_the_cron_job_makes_a_backup_that_a_new_pod_serves(binary, tls, tmp_path, secrets):
    with Pod(BROKER, tmp_path / "old", secrets).serve(binary, tls) as broker:
        broker.cli("user", "create", "backup", "--admin", "--no-password")
        secrets["tidelog-backup"] = {"token": broker.cli("token", "create", "backup").strip()}
        job = Pod(BACKUP, tmp_path / "job", secrets)
        assert job.env["TIDELOG_BROKER"] == "tidelog.tidelog.svc:7470"
        broker.add_topic("kept")
        for value in ("one", "two"):
            broker.append("kept", [{"value": value}])
            output(binary, *job.args, env=job.env | {"TIDELOG_BROKER": broker.address("grpc")})

    pod = Pod(BROKER, tmp_path / "new", secrets)
    output(binary, "restore", "--from", job.args[-1], "--data-dir", pod.env["TIDELOG_DATA_DIR"])
    with pod.serve(binary, tls) as broker:
        assert broker.cli("consume", "kept", "-e") == "one\ntwo\n"
