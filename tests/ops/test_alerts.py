"""deploy/prometheus, against promtool and against what a real broker exports."""

import re

import yaml

from servers import DEPLOY, ROOT, copy_example_config, output, wait_for

FOLDER = DEPLOY / "prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}


def test_promtool_accepts_the_rules_and_the_example_config(tmp_path, tls):
    output("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yaml")
    output("promtool", "check", "config", copy_example_config(tmp_path, "token", tls / "ca.crt"))


def test_the_unit_tests_pass_and_have_each_alert_both_fire_and_stay_quiet():
    output("promtool", "test", "rules", FOLDER / "alerts.test.yaml")
    tests = yaml.safe_load((FOLDER / "alerts.test.yaml").read_text())["tests"]
    cases = {
        (it["alertname"], bool(it["exp_alerts"])) for t in tests for it in t["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in RULES for fires in (True, False)}


def test_each_selector_finds_series_with_the_labels_that_the_summary_names(prometheus):
    scrape = prometheus.next_scrape()
    for name, rule in RULES.items():
        selectors = re.findall(r"\b(?:tidelog_\w+|up)\b(?:\{[^}]*\})?", rule["expr"])
        named = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        assert selectors, name
        for selector in selectors:
            found = scrape.query(selector)
            assert found, f"{name}: {selector}"
            assert named <= found[0]["metric"].keys(), name


def test_prometheus_evaluates_every_rule(prometheus):
    def healthy():
        groups = prometheus.api("rules")["groups"]
        return {it["name"] for group in groups for it in group["rules"] if it["health"] == "ok"}

    wait_for("every rule to be evaluated", lambda: healthy() == RULES.keys())


def test_the_docs_list_exactly_the_alerts_with_their_severities():
    page = (ROOT / "docs/monitoring.md").read_text()
    listed = dict(re.findall(r"^\| `(Tidelog\w+)` \| (\w+) \|", page, re.MULTILINE))
    assert listed == {name: rule["labels"]["severity"] for name, rule in RULES.items()}
