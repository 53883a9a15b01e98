"""The queries of the dashboard's controller row."""

import json

from tests.support.prometheus import CONFIGS


def dashboard_queries(time_range):
    """By panel title, with Grafana's variables filled in."""
    dashboard = json.loads((CONFIGS / "grafana/dashboard.json").read_text())
    [row] = [panel for panel in dashboard["panels"] if "controller" in panel["title"]]
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in row["panels"]}
    return {
        title: query.replace("$__range", time_range).replace("$__rate_interval", "1m")
        for title, query in queries.items()
    }
