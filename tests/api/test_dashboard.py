"""The Grafana dashboard against a real /metrics."""

import json
import re
from pathlib import Path

DASHBOARD = json.loads((Path(__file__).parents[2] / "deploy/grafana/quorate.json").read_text())


def test_every_metric_and_label_that_it_names_is_reported(fleet):
    samples = re.findall(r"^(quorate_\w+)(\S*) ", fleet.api.call("GET", "/metrics").text, re.MULTILINE)
    reported = {name: set(re.findall(r'(\w+)="', labels)) for name, labels in samples}
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    queries += [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    for query in queries:
        (metric,) = re.findall(r"quorate_\w+", query)
        lists = re.findall(r"by \((.*?)\)", query) + re.findall(r"(\w+)=~", query) + re.findall(r", (\w+)\)$", query)
        assert metric in reported, query
        assert set(re.findall(r"\w+", " ".join(lists))) <= reported[metric], query
