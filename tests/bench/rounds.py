"""Comparing in many short turns, so that a change in the machine's speed hits all alike."""

import json
from collections.abc import Callable, Iterator
from typing import TypeVar

from harness.tools import ROOT

# Turns differ by a tenth, so only many settle a few percent. Figures without an aim get fewer.
FEW_ROUNDS = 7

Figures = dict[str, float]
Player = TypeVar("Player")


def turns(
    players: list[Player], rounds: int, has_aim: Callable[[Player], bool]
) -> Iterator[Player]:
    """Each player once a round, in an order that reverses from round to round."""
    for number in range(rounds):
        playing = [player for player in players if has_aim(player) or number < FEW_ROUNDS]
        yield from playing if number % 2 else reversed(playing)


def paired(ours: list[float], baseline: list[float]) -> list[float]:
    """The ratios of turns of the same round."""
    return [mine / base for mine, base in zip(ours, baseline, strict=False)]


def write_report(name: str, figures: Figures) -> None:
    path = ROOT / f"build/bench/{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"SIMULATED: without enclave exits or memory encryption. Written to {path}")
