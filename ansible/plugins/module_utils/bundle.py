"""Bundles of collateral. They are signed, and checked where they are used."""

import json

from .node import COLLATERAL
from .system import Json, as_owner_of, read_as_owner, replace


def by_model(text: str | None) -> dict[str, list[Json]]:
    """The entries for each FMSPC. A damaged bundle has none."""
    models: dict[str, list[Json]] = {}
    try:
        parsed = json.loads(text or "[]")
        for entry in parsed if isinstance(parsed, list) else [parsed]:
            models.setdefault(json.loads(entry["tcb_info"])["fmspc"].lower(), []).append(entry)
    except (ValueError, KeyError, TypeError):
        return {}
    return models


def recency(entries: list[Json]) -> tuple[int, str]:
    infos = [json.loads(entry["tcb_info"]) for entry in entries]
    return max(((i["tcbEvaluationDataNumber"], i["issueDate"]) for i in infos), default=(0, ""))


def merge(held: str | None, offered: str) -> str | None:
    """`held` with the models that `offered` adds or has newer, or None if there are none.

    A host's timer refreshes its bundle too, and that work must not be undone.
    """
    models = by_model(held)
    better = {
        model: entries
        for model, entries in by_model(offered).items()
        if recency(entries) > recency(models.get(model, []))
    }
    if not better:
        return None
    return json.dumps([e for entries in (models | better).values() for e in entries], indent=2)


def install(offered: str | None, check_mode: bool) -> bool:
    """Merges `offered` into the host's bundle. Returns whether that changes it."""
    merged = merge(read_as_owner(COLLATERAL), offered or "[]")
    if merged and not check_mode:
        with as_owner_of(COLLATERAL.parent):
            replace(COLLATERAL, merged)
    return bool(merged)
