"""Fills the blanks in our PromQL.

`@scope` stands for the label matchers of the rule or dashboard that runs the query, and `@NAME`
for a value in thresholds.toml.
"""

import string
import tomllib
from pathlib import Path
from typing import Any

JOB = "tunic"

THRESHOLDS: dict[str, Any] = tomllib.loads(
    (Path(__file__).parents[1] / "thresholds.toml").read_text()
)


class Query(string.Template):
    # Grafana and Prometheus both have their own use for the dollar sign.
    delimiter = "@"


def fill(query: str, *matchers: str) -> str:
    """The query on one line, for our scrape job and the further `matchers`."""
    values = {
        name: "|".join(value) if isinstance(value, list) else value
        for name, value in THRESHOLDS.items()
    }
    values["window"] = f"{THRESHOLDS['window']}s"
    values["flag_memory"] = f"{THRESHOLDS['flag_memory']}s"
    text = Query(query).substitute(values, scope=",".join([f'job="{JOB}"', *matchers]))
    return " ".join(text.split())


def time_left(what: str) -> str:
    """Seconds until `what` expires: the policy, the collateral, a certificate and so on."""
    return f"(tunic_{what}_expiry_timestamp_seconds{{@scope}} - time())"


# The standby may be on any host but the node's own, so it is sought outside the scope.
_READY = f'(tunic_standby_ready{{job="{JOB}"}} == 1)'
_GATEWAY = f'tunic_gateway_sync_timestamp_seconds{{job="{JOB}"}}'
WITHOUT_STANDBY = f"""
    (tunic_standby_wanted{{@scope}} == 1)
    unless on (identity) (
      {_READY} unless on (identity, instance) tunic_standby_wanted{{job="{JOB}"}}
    )
    and on () (count(up{{job="{JOB}"}} unless on (instance) {_GATEWAY}) > 1)"""
