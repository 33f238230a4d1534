"""The results file: JSON, with the latest outcome of each scenario."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .figures import Check, Figure


@dataclass
class Result:
    scenario: str
    summary: str
    setup: str  # the build and the machine
    seconds: float = 0
    figures: list[Figure] = field(default_factory=list)
    error: str | None = None


def load(path: Path) -> dict[str, Result]:
    results = {}
    for entry in json.loads(path.read_text()):
        figures = [Figure(**each | {"checks": [Check(**c) for c in each["checks"]]}) for each in entry["figures"]]
        results[entry["scenario"]] = Result(**entry | {"figures": figures})
    return results


def store(path: Path, result: Result) -> None:
    results = (load(path) if path.exists() else {}) | {result.scenario: result}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps([asdict(each) for each in results.values()], indent=1) + "\n")
    draft.replace(path)
