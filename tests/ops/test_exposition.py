"""The text at /metrics: its form, its size, and who sees what of it."""

import re

from servers import ROOT, output, samples


def values_of(label, series):
    return {value for it in series for value in re.findall(rf'\b{label}="([^"]*)"', it)}


def families(text):
    found = {}
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE):
        # A node that does not coordinate the groups has no series of their lags.
        if series := re.search(rf"^{name}(_count)?[{{ ].*", text, re.MULTILINE):
            found[name] = (kind, set(re.findall(r'[{,](\w+)="', series[0])))
    return found


def test_promtool_accepts_it(broker, cluster):
    broker.commit('a "quoted" \\ name', "first", 0)
    for it in (broker, cluster.nodes[0]):
        output("promtool", "check", "metrics", stdin=it.metrics())


def test_the_docs_list_exactly_its_metrics_with_their_types_and_labels(broker, cluster):
    page = (ROOT / "docs/monitoring.md").read_text()
    rows = re.findall(r"^\| `(tidelog_\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)
    listed = {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows}
    assert len(rows) == len(listed)
    assert listed == families("".join(it.metrics() for it in cluster.nodes.values()))
    alone = {name: it for name, it in listed.items() if not name.startswith("tidelog_cluster_")}
    assert alone == families(broker.metrics())
    assert "tidelog_cluster_" not in broker.metrics()


def test_only_the_health_checks_need_no_login(broker):
    assert broker.request("GET", "/metrics")[0] == 401
    assert broker.request("GET", "/healthz") == (200, "ok\n")
    assert broker.request("GET", "/readyz") == (200, "ok\n")


def test_series_stop_growing_at_the_limits_and_totals_do_not(start_broker):
    def add(numbers):
        for n in numbers:
            broker.add_topic(f"t{n:02}", [{"value": n, "partition": 0}], partitions=1 + n % 4)
            # Groups sort the other way round from their ages, and the last have read everything.
            broker.commit(f"g{99 - n}", f"t{n:02}", int(n not in (1, 2)))
        return samples(broker.metrics())

    with start_broker("metrics.max_topics=3", "metrics.max_lags=2") as broker:
        at_limits, past = add(range(3)), add(range(3, 20))
    assert past.keys() == at_limits.keys()
    assert values_of("topic", past) == {"t00", "t01", "t02"}
    assert values_of("group", past) == {"g98", "g97"}
    assert past['tidelog_metrics_omitted{kind="topic"}'] == 17
    assert past['tidelog_metrics_omitted{kind="lag"}'] == 18
    assert past["tidelog_topics"] == past["tidelog_groups"] == 20
    assert past["tidelog_appended_records_total"] == 20


def test_a_user_sees_only_its_own_topics_and_groups(start_broker):
    with start_broker() as broker:
        for topic in ("own", "secret"):
            broker.add_topic(topic, [{"value": 1}])
            for group in ("own", "secret"):
                broker.commit(group, topic, 0)
        token = broker.add_user("tenant", "read --topic own", "read --group own")
        everything, text = samples(broker.metrics()), broker.metrics(f"Bearer {token}")
    assert values_of("topic", everything) == values_of("group", everything) == {"own", "secret"}
    assert "secret" not in text
    seen = samples(text)
    assert values_of("topic", seen) == values_of("group", seen) == {"own"}
    assert seen["tidelog_topics"] == seen["tidelog_groups"] == 1
    assert seen["tidelog_appended_records_total"] == 2


def test_a_disk_that_is_down_to_its_reserve_is_low_and_full(start_broker):
    with start_broker("data.reserve=1024GiB", "data.warn_free=1024GiB") as broker:
        seen = samples(broker.metrics())
    is_full = seen["tidelog_disk_free_bytes"] <= seen["tidelog_disk_reserve_bytes"]
    assert seen["tidelog_disk_reserve_bytes"] == 2**40
    assert seen["tidelog_disk_full"] == seen["tidelog_disk_low"] == is_full
