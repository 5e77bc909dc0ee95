"""A profile's latest events in the Chrome trace format, which Perfetto opens."""

import json
import os
from collections.abc import Iterator
from typing import Any, TextIO

from _fsmcore.recorder import Recorder
from fsmcore.profiler.formatting import GC_LABEL
from fsmcore.profiler.report_builder import read_population


def write_trace(recorder: Recorder, file: TextIO) -> None:
    """Write one event per line to `file`. Non-ASCII names are not escaped, as Perfetto shows the escapes."""
    file.write('{"displayTimeUnit": "ms", "traceEvents": [\n')
    for index, event in enumerate(_generate_events(recorder)):
        file.write((",\n" if index else "") + json.dumps(event, ensure_ascii=False))
    file.write(f'\n], "otherData": {{"dropped_events": {recorder.overwritten_count}}}}}\n')


def _generate_events(recorder: Recorder) -> Iterator[dict[str, Any]]:
    pid = os.getpid()
    # Sort by start, then by descending duration, so a caller precedes a callee that starts on the same tick.
    events = sorted(recorder.get_events(), key=lambda event: (event[2], -event[3]))

    def convert_to_nanoseconds(ticks: int) -> int:
        return round((ticks - recorder.origin_ticks) * recorder.seconds_per_tick * 1e9)

    yield {"name": "process_name", "ph": "M", "pid": pid, "tid": 0, "args": {"name": "fsmcore"}}
    for event_source, thread, start, length, value in events:
        start_ns = convert_to_nanoseconds(start)
        common_fields = {"ts": start_ns / 1e3, "pid": pid, "tid": thread}
        if event_source in ("pending", "entities"):
            yield {"name": event_source, "ph": "C", "id": length, **common_fields, "args": {"count": value}}
            continue
        common_fields["dur"] = (convert_to_nanoseconds(start + length) - start_ns) / 1e3
        if isinstance(event_source, str):
            yield {
                "name": event_source,
                "cat": "frame",
                "ph": "X",
                **common_fields,
                "args": {"number": value} if value else {},
            }
        elif event_source is recorder.totals.gc_site:
            yield {"name": GC_LABEL, "cat": "gc", "ph": "X", **common_fields, "args": {"generation": value}}
        else:
            args = {"entity": value} if value >= 0 else {}
            yield {
                "name": f"{event_source.state}.{event_source.hook}",
                "cat": event_source.hook,
                "ph": "X",
                **common_fields,
                "args": args,
            }

    earliest = convert_to_nanoseconds(events[0][2]) / 1e9 if events else 0.0
    counts: dict[str, int] = {}
    for point in read_population(recorder):
        if point.time >= earliest:
            # A trace counter retains its last value, so a state that became empty needs an explicit 0.
            counts = {name: 0 for name, count in counts.items() if count} | point.states
            common_fields = {"ts": round(point.time * 1e6, 3), "pid": pid, "tid": 0}
            yield {"name": "population", "ph": "C", **common_fields, "args": counts}
