"""Checks invariants against the events that the steps wrote.

Pipebeat's tables are used only to attribute missing events to a lost attempt.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

# A process can be frozen between its lease check and the first write of its step.
FREEZE_MARGIN_SECONDS = 0.2


class StepEvent(NamedTuple):
    pipeline: str
    slot: int
    run: int
    step: int
    phase: str
    timestamp: float
    pid: int


def read_events(path):
    field_types = StepEvent.__annotations__.values()
    lines = (zip(field_types, line.split(), strict=True) for line in path.read_text().splitlines())
    return [StepEvent(*(field_type(text) for field_type, text in line)) for line in lines]


class InvariantChecker:
    def __init__(self, events, runs, freezes):
        """`runs` maps a run id to its row."""
        self.runs, self.freezes = runs, freezes
        self.violations = []
        self.counts = Counter()
        self.events_by_run = defaultdict(list)
        self.events = events
        for event in events:
            self.events_by_run[event.run].append(event)

    def check_slots(self, expected):
        """Each slot has exactly one run, which completed all steps or failed with a lost attempt."""
        run_ids_by_slot = defaultdict(set)
        for event in self.events:
            run_ids_by_slot[event.pipeline, event.slot].add(event.run)
        lost = {(run["pipeline"], run["slot"]) for run in self.runs.values() if _is_lost(run)}
        for slot in expected:
            if len(run_ids_by_slot[slot]) > 1:
                self.violations.append(f"doubled: {slot} ran as {run_ids_by_slot[slot]}")
            elif not run_ids_by_slot[slot] and slot not in lost:
                self.violations.append(f"lost: {slot} never ran")

    def check_runs(self):
        """A step repeats only after a lost attempt, with `retries` set, and never after the next step has started."""
        for run_id, run in self.runs.items():
            start_events = [event for event in self.events_by_run[run_id] if event.phase == "began"]
            ended = {event.step for event in self.events_by_run[run_id] if event.phase == "ended"}
            self.counts[f"runs {'failed as lost' if _is_lost(run) else run['status']}"] += 1
            if not _is_lost(run) and (run["status"] != "succeeded" or ended != {1, 2}):
                self.violations.append(f"lost: run {run_id} is {run['status']} ({run['reason']}) with steps {ended}")
            start_counts = Counter(event.step for event in start_events)
            self.counts["steps begun again after a lost attempt"] += sum(start_counts.values()) - len(start_counts)
            if sum(start_counts.values()) - len(start_counts) > (run["lost"] if run["retries"] else 0):
                self.violations.append(f"doubled: run {run_id} began {start_counts} with {run['lost']} lost attempts")
            for earlier, later in pairwise(start_events):
                if later.step < earlier.step and not self._is_first_after_freeze(later):
                    self.violations.append(f"doubled: run {run_id} went back a step: {start_events}")

    def check_overlaps(self):
        """No other event of a pipeline occurs during one of its steps, unless that step's process was frozen."""
        latest, active_steps = {}, {}
        for event in self.events:
            if event.phase == "began":
                active_steps[event.pid] = event
            elif latest[event.pipeline] is not (start := active_steps[event.pid]):
                other_event = latest[event.pipeline]
                if self._is_frozen_during(start, event.timestamp) or self._is_frozen_during(
                    active_steps[other_event.pid], other_event.timestamp
                ):
                    self.counts["steps that ended late in a frozen worker"] += 1
                elif not self._is_first_after_freeze(other_event):
                    self.violations.append(f"overlapped: {start} and {other_event}")
            latest[event.pipeline] = event

    def check_dependents(self, upstreams, links):
        """Each success is followed by a run of the dependent that began after it."""
        dependent_ids = dict(links)
        for run_id, run in self.runs.items():
            if run["pipeline"] not in upstreams or run["status"] != "succeeded":
                continue
            ended = min(
                (event.timestamp for event in self.events_by_run[run_id] if event[3:5] == (2, "ended")), default=0
            )
            dependent_id = dependent_ids.get(run_id)
            if dependent_id is None or not (
                _is_lost(self.runs[dependent_id]) or any(e.timestamp > ended for e in self.events_by_run[dependent_id])
            ):
                self.violations.append(f"lost: nothing followed run {run_id}")

    def _is_frozen_during(self, start, until):
        return any(
            start.pid in pids and start.timestamp <= timestamp + FREEZE_MARGIN_SECONDS and timestamp <= until
            for pids, timestamp in self.freezes
        )

    def _is_first_after_freeze(self, event):
        """Return whether `event` is the first that its process wrote after a freeze."""
        freezes = [timestamp for pids, timestamp in self.freezes if event.pid in pids and timestamp < event.timestamp]
        write_times = (other_event.timestamp for other_event in self.events if other_event.pid == event.pid)
        return bool(freezes) and not any(
            max(freezes) + FREEZE_MARGIN_SECONDS < timestamp < event.timestamp for timestamp in write_times
        )


def _is_lost(run):
    return run["status"] == "failed" and run["reason"]["code"] in ("not_safe_to_repeat", "too_many_losses")
