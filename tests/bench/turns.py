"""What benchmarks share that compare contestants turn by turn."""

import json
from statistics import quantiles
from typing import TypeVar

from harness.tools import ROOT

Figures = dict[str, float]
T = TypeVar("T")


def in_turn(number: int, contestants: list[T]) -> list[T]:
    """The order of a round. It alternates, so that a machine that drifts favours nobody."""
    return contestants if number % 2 else contestants[::-1]


def ratios(ours: list[float], baseline: list[float]) -> list[float]:
    """Compares turns of the same round."""
    return [turn / base for turn, base in zip(ours, baseline, strict=False)]


def print_row(label: str, name: str, row: Figures, spread: list[float]) -> None:
    """Ends with the middle half of `spread`."""
    cells = "".join(f"{value:12.2f}" for value in row.values())
    low, _, high = quantiles(spread)
    print(f"{label:>6} {name:8}{cells}    {low:.2f} to {high:.2f}", flush=True)


def save(name: str, figures: Figures) -> None:
    report = ROOT / f"build/bench/{name}.json"
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"SIMULATED: without enclave exits or memory encryption. Written to {report}")
