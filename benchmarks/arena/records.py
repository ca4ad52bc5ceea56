"""Runs on disk, one JSON line each: contender, task, seed, regret curve and CPU seconds."""

from __future__ import annotations

import json
from pathlib import Path

Runs = dict[str, list[dict]]  # one contender's, by task


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def append(path: Path, row: dict) -> None:
    with path.open("a") as file:
        file.write(json.dumps(row, separators=(",", ":")) + "\n")


def by_task(rows: list[dict], contender: str) -> Runs:
    tasks: Runs = {}
    for row in rows:
        if row["contender"] == contender:
            tasks.setdefault(row["task"], []).append(row)
    return tasks
