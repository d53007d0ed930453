"""deploy/prometheus, against promtool and against what a real broker and a real cluster export."""

import re

import pytest
import yaml

from servers import DEPLOY, ROOT, copy_example_config, output, wait_for

FOLDER = DEPLOY / "prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
ALL_RULES = {it.get("alert") or it["record"]: it for group in GROUPS for it in group["rules"]}
RULES = {name: rule for name, rule in ALL_RULES.items() if "alert" in rule}


def test_promtool_accepts_the_rules_and_the_example_config(tmp_path, tls):
    output("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yaml")
    output("promtool", "check", "config", copy_example_config(tmp_path, "token", tls / "ca.crt"))


def test_the_unit_tests_pass_and_have_each_alert_both_fire_and_stay_quiet():
    files = list(FOLDER.glob("*.test.yaml"))
    output("promtool", "test", "rules", *files)
    tests = [it for file in files for it in yaml.safe_load(file.read_text())["tests"]]
    cases = {
        (it["alertname"], bool(it["exp_alerts"])) for t in tests for it in t["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in RULES for fires in (True, False)}


def test_each_selector_finds_series_with_the_labels_that_the_summary_names(
    prometheus, cluster_prometheus
):
    alone, clustered = prometheus.next_scrape(), cluster_prometheus.next_scrape()
    for name, rule in RULES.items():
        pattern = r"\b(?:instance:[\w:]+|tidelog_\w+|up)\b(?:\{[^}]*\})?"
        selectors = re.findall(pattern, rule["expr"])
        named = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        assert selectors, name
        for selector in selectors:
            for scrape in [clustered] if "tidelog_cluster_" in selector else [alone, clustered]:
                found = scrape.query(selector)
                assert found, f"{name}: {selector}"
                # A series of information is joined only to add the cluster's id.
                if not selector.endswith(("_node_info", ":info")):
                    assert named - {"cluster_id"} <= found[0]["metric"].keys(), name


@pytest.mark.parametrize("fixture", ["prometheus", "cluster_prometheus"])
def test_prometheus_evaluates_every_rule(request, fixture):
    def healthy():
        groups = request.getfixturevalue(fixture).api("rules")["groups"]
        return {it["name"] for group in groups for it in group["rules"] if it["health"] == "ok"}

    wait_for("every rule to be evaluated", lambda: healthy() == ALL_RULES.keys())


def test_a_cluster_has_one_alert_for_a_dead_node_and_one_for_a_lost_majority(
    cluster, cluster_prometheus
):
    [of_clusters] = [it["rules"] for it in GROUPS if it["name"] == "tidelog-cluster"]
    names = "|".join(it["alert"] for it in of_clusters if "alert" in it)

    def expect(*alerts):
        """Pending alerts count too."""

        def active():
            found = cluster_prometheus.api("query", query=f'ALERTS{{alertname=~"{names}"}}')
            labels = (it["metric"] for it in found["result"])
            return sorted((it["alertname"], it.get("cluster_id", "")) for it in labels)

        wait_for(alerts, lambda: active() == [(it, cluster_id) for it in alerts])

    cluster_id = cluster.status(0)["id"]
    expect()
    try:
        cluster.nodes[2].kill()
        expect("TidelogNodeDown", "TidelogUnderReplicated")
        cluster.nodes[1].kill()
        expect("TidelogNoController")
        # Kubernetes takes the last node out of the Service, and does not restart it.
        # The node is ready until its lease runs out, which can be after its scrapes fail.
        wait_for("the node to be unready", lambda: not cluster.passes(0, "readinessProbe"))
        assert cluster.passes(0, "livenessProbe")
    finally:
        cluster.start_all([1, 2])
    expect()


def test_the_docs_list_exactly_the_alerts_with_their_severities():
    page = (ROOT / "docs/monitoring.md").read_text()
    listed = dict(re.findall(r"^\| `(Tidelog\w+)` \| (\w+) \|", page, re.MULTILINE))
    assert listed == {name: rule["labels"]["severity"] for name, rule in RULES.items()}
