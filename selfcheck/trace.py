"""What a run left: the facts that the workload printed, and the timeline and report."""

from __future__ import annotations

import gzip
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Dict

from selfcheck.verdict import Failed

Json = Dict[str, Any]


@dataclass
class Event:
    """A slice, a mark or a counter's value. `rank` is None outside the ranks' processes."""

    name: str
    category: str = ""
    start_ns: int = 0
    end_ns: int = 0
    args: Json = field(default_factory=dict)
    rank: int | None = 0
    track: str = ""
    phase: str = "X"

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    def holds(self, other: Event) -> bool:
        """Whether the other begins during this one, on the same rank."""
        return self.rank == other.rank and self.start_ns <= other.start_ns <= self.end_ns


@dataclass
class Run:
    facts: list[Json]
    events: list[Event] = field(default_factory=list)
    report: Json = field(default_factory=dict)
    ended_ns: int = 0  # on CLOCK_MONOTONIC_RAW
    untraced: Run | None = None  # the same work without the tracer, where the two are compared
    # Further traces of the same work: captures, the store during a hang, or a run of some steps.
    parts: list[Run] = field(default_factory=list)

    def told(self, kind: str) -> list[Json]:
        facts = [fact for fact in self.facts if fact["fact"] == kind]
        if not facts:
            raise Failed(f"the workload printed no '{kind}' fact")
        return facts

    def baseline(self) -> Run:
        if self.untraced is None:
            raise Failed("there was no untraced run")
        return self.untraced

    def find(self, category: str | None, name: str | None = None, phase: str = "X") -> list[Event]:
        """In order of time. None matches anything."""
        return [
            event
            for event in self.events
            if event.phase == phase
            and category in (None, event.category)
            and name in (None, event.name)
        ]

    def only(self, category: str | None, name: str) -> Event:
        found = self.find(category, name)
        if len(found) != 1:
            raise Failed(f"the trace has {len(found)} slices named '{name}', not 1")
        return found[0]

    def calls(self) -> list[Event]:
        return self.find("cuda_runtime") + self.find("cuda_driver")

    def notes(self, words: str) -> list[str]:
        return [note["text"] for note in self.report["notes"] if words in note["text"]]

    def lost(self) -> int:
        return sum(row["lost"] for row in self.report["ranks"])


def print_fact(kind: str, **members: object) -> None:
    print(json.dumps({"fact": kind, **members}), flush=True)


def read_facts(output: str) -> list[Json]:
    """Libraries write to the same stream, so other lines are passed over."""
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"fact":')]


def read_timeline(path: Path) -> list[Event]:
    entries = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    ranks, tracks, events = {}, {}, []
    for entry in entries:
        if entry["ph"] == "M" and entry["name"] == "thread_name":
            tracks[entry["pid"], entry["tid"]] = entry["args"]["name"]
        elif entry["ph"] == "M" and entry["name"] == "process_name":
            words = entry["args"]["name"].split()
            ranks[entry["pid"]] = int(words[1]) if words[0] == "rank" else None
    for entry in entries:
        if entry["ph"] in ("X", "i", "C"):
            start_ns = round(entry["ts"] * 1000)
            events.append(
                Event(
                    name=entry["name"],
                    category=entry.get("cat", ""),
                    start_ns=start_ns,
                    end_ns=start_ns + round(entry.get("dur", 0) * 1000),
                    args=entry.get("args", {}),
                    rank=ranks.get(entry["pid"]),
                    track=tracks.get((entry["pid"], entry.get("tid")), ""),
                    phase=entry["ph"],
                )
            )
    return sorted(events, key=lambda event: event.start_ns)


def bare_uuid(name: object) -> str:
    """The CUDA runtime does not tell whether a UUID is a GPU's or an instance's."""
    text = str(name)
    return text[4:] if text.startswith(("GPU-", "MIG-")) else text
