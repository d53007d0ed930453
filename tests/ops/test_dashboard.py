"""The dashboard's queries, run by a real Prometheus as Grafana would send them."""

import json
import re
from string import Template

import pytest

from servers import DEPLOY

DASHBOARD = json.loads((DEPLOY / "grafana/tidelog.json").read_text())
PANELS = DASHBOARD["panels"]
VARIABLES = [it for it in DASHBOARD["templating"]["list"] if it["type"] == "query"]


@pytest.fixture(scope="module")
def query(broker, prometheus):
    values = {it["name"]: it.get("allValue") for it in VARIABLES}
    values |= {"instance": broker.address("http"), "__rate_interval": "5m"}
    scrape = prometheus.next_scrape()
    return lambda expression: scrape.query(Template(expression).substitute(values))


def test_every_query_finds_series_with_the_labels_of_its_legend(query):
    targets = [target for panel in PANELS if panel["type"] != "row" for target in panel["targets"]]
    for target in targets:
        expression = target["expr"]
        for name in re.findall(r"tidelog_\w+", expression):
            assert query(name), name
        found = query(expression)
        assert found, expression
        named = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert named <= found[0]["metric"].keys(), expression


def test_every_variable_has_values(query):
    for variable in VARIABLES:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert label in query(selector)[0]["metric"]


def test_panels_have_ids_and_places_of_their_own():
    assert len({panel["id"] for panel in PANELS}) == len(PANELS)
    cells = [
        (x, y)
        for at in (panel["gridPos"] for panel in PANELS)
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24
