"""The dashboard's queries, run by a real Prometheus as Grafana would send them."""

import json
import re
from string import Template

import pytest

from servers import DEPLOY

DASHBOARD = json.loads((DEPLOY / "grafana/tidelog.json").read_text())
SHOWN = DASHBOARD["panels"]
# A row that is collapsed holds its panels.
PANELS = SHOWN + [it for row in SHOWN for it in row.get("panels", [])]
TARGETS = [target for panel in PANELS if panel["type"] != "row" for target in panel["targets"]]
VARIABLES = [it for it in DASHBOARD["templating"]["list"] if it["type"] == "query"]


def viewer(scrape, broker, cluster_id):
    """Returns a function that runs a query with this broker chosen."""
    values = {it["name"]: it.get("allValue") for it in VARIABLES}
    values |= {"instance": broker.address("http"), "cluster": cluster_id, "__rate_interval": "5m"}
    return lambda expression: scrape.query(Template(expression).substitute(values))


def check(query, target):
    expression = target["expr"]
    found = query(expression)
    assert found, expression
    named = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
    assert named <= found[0]["metric"].keys(), expression


@pytest.fixture(scope="module")
def node_queries(cluster, cluster_prometheus):
    scrape, cluster_id = cluster_prometheus.next_scrape(), cluster.status(0)["id"]
    return [viewer(scrape, node, cluster_id) for node in cluster.nodes.values()]


def test_a_broker_on_its_own_fills_every_panel_but_those_of_a_cluster(broker, prometheus):
    query = viewer(prometheus.next_scrape(), broker, "")
    for target in TARGETS:
        if "$instance" in target["expr"]:
            check(query, target)
        else:
            assert not query(target["expr"])


def test_every_query_finds_series_with_the_labels_of_its_legend_on_any_node(node_queries):
    for name in {it for target in TARGETS for it in re.findall(r"tidelog_\w+", target["expr"])}:
        assert node_queries[0](name), name
    for query in node_queries:
        for target in TARGETS:
            check(query, target)


def test_the_clusters_panels_count_everything_once(cluster, node_queries):
    def values(title):
        [panel] = [it for it in PANELS if it["title"] == title]
        return [float(it["value"][1]) for it in node_queries[0](panel["targets"][0]["expr"])]

    assert values("Nodes up") == values("Racks") == [3]
    assert values("Controller") == values("Releases") == [1]
    assert values("Nodes down") == values("Leaderless") == [0]
    copies = [it["replicas"] for it in cluster.status(0)["nodes"]]
    assert sorted(values("Copies, by rack")) == sorted(values("Copies, by node")) == sorted(copies)
    assert values("Lag in records") == [1]


def test_every_variable_has_values(node_queries):
    for variable in VARIABLES:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert label in node_queries[0](selector)[0]["metric"]


def test_panels_have_ids_and_places_of_their_own():
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)
    for panels in (SHOWN, *(it["panels"] for it in SHOWN if it.get("collapsed"))):
        cells = [
            (x, y)
            for at in (panel["gridPos"] for panel in panels)
            for x in range(at["x"], at["x"] + at["w"])
            for y in range(at["y"], at["y"] + at["h"])
        ]
        assert len(set(cells)) == len(cells)
        assert max(x for x, _ in cells) < 24
