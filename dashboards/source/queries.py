"""Fills the blanks in our PromQL.

`@scope` stands for the label matchers of the rule or dashboard that runs the query, `@job` for
that of the whole fleet, and `@window` for the time over which rates are judged.
"""

import string
import tomllib
from pathlib import Path
from typing import Any

JOB = "tunic"

TABLE: dict[str, Any] = tomllib.loads(
    (Path(__file__).parents[2] / "host/tunic/src/status/alerts.toml").read_text()
)


class Query(string.Template):
    # Grafana and Prometheus both have their own use for the dollar sign.
    delimiter = "@"


def fill(query: str, *matchers: str) -> str:
    """The query on one line, for our scrape job and the further `matchers`."""
    job, window = f'job="{JOB}"', f"{TABLE['window']}s"
    text = Query(query).substitute(job=job, scope=",".join([job, *matchers]), window=window)
    return " ".join(text.split())


def time_left(what: str) -> str:
    """Seconds until `what` expires: the policy, the collateral, a certificate and so on."""
    return f"(tunic_{what}_expiry_timestamp_seconds{{@scope}} - time())"
