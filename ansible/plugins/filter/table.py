"""The verdicts of a play, for people."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Result = Mapping[str, Any]

HEADINGS = ["NODE", "HOST", "ROLE", "RELEASE", "MEASUREMENT", "TCB STATUS", "IDENTITY", "VERDICT"]
MEASUREMENT_DIGITS = 16


def cells(row: Result) -> list[str]:
    verified = "verified, SIMULATED" if row["simulated"] else "verified"
    return [
        *(row[key] for key in ("node", "host", "role", "release")),
        row["measurement"][:MEASUREMENT_DIGITS],
        row["tcb_status"],
        row["origin"],
        f"REFUSED {row['problem']}" if row["problem"] else verified,
    ]


def table(results: Iterable[Result]) -> list[str]:
    """Lines for the results of `attest`: a table, then each node's public names."""
    rows = [row for result in results for row in result.get("rows", [])]
    lines = [HEADINGS, *map(cells, rows)]
    widths = [max(len(line[at]) for line in lines) for at in range(len(HEADINGS))]
    padded = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    names = [f"{row['node']:{widths[0]}}  {name}" for row in rows for name in row["names"]]
    return [*padded, "", *names]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"table": table}
