"""Measures Tollhouse beside a direct connection and the SDK pass-through, and checks answers, counts and targets.

Scenarios take turns within each round, so that a busy moment costs them all alike. Figures are medians of the rounds.
Run it with `make bench`, or `make bench BENCH_ARGS="--scenarios passthrough tollhouse --seconds 1"`.
"""

import argparse
import contextlib
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import uvloop

from benchmarks import echo, load, scenarios
from benchmarks.scenarios import LARGE_TOOLS, SCENARIOS, Scenario

ONE, MANY = 1, 32
WARM_UP_SECONDS = 1.0
LISTINGS = 20

MIN_THROUGHPUT_RATIO = 3.0  # to the pass-through, at 32 connections
MAX_LATENCY_RATIO = 1.0  # to the pass-through, at one
MAX_RESIDENT_MB = 150
MIN_LARGE_RATIO = 0.8  # 5,000 tools to one tool: the same, within the noise of a shared machine

# Not the system's temporary directory: that is often in memory, where a durable commit costs nothing.
WORK = Path(__file__).resolve().parents[1] / ".tools"

Check = tuple[bool, str]


def main() -> int:
    options = _options()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=WORK) as directory, contextlib.ExitStack() as stack:
        running = {name: scenarios.start(name, Path(directory, name), stack) for name in options.scenarios}
        try:
            _measure(list(running.values()), options.rounds, options.seconds)
            checks = list(_check_listing(running["large"])) if "large" in running else []
        except (load.WrongAnswer, TimeoutError) as error:
            print(f"FAILED  {error!r}", *getattr(error, "__notes__", ()), sep="\n")
            return 1
        checks += [*map(_check_counts, running.values()), *_check_targets(running)]

    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    print(f"\n{machine}; median of {options.rounds} runs of {options.seconds:g} s\n")
    print(*_table(running), "", sep="\n")
    for passed, text in checks:
        print(f"{'ok' if passed else 'FAILED':8}{text}")
    return 0 if all(passed for passed, _ in checks) else 1


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seconds", type=float, default=3.0, help="the length of one run (default 3, at most 60)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each scenario (default 3, at most 20)")
    options = parser.parse_args()
    if not (0.1 <= options.seconds <= 60 and 1 <= options.rounds <= 20):
        parser.error("--seconds must be from 0.1 to 60, and --rounds from 1 to 20")
    options.scenarios = [name for name in SCENARIOS if name in options.scenarios]
    return options


def _measure(running: list[Scenario], rounds: int, seconds: float) -> None:
    for scenario in running:
        _run(scenario, MANY, min(seconds, WARM_UP_SECONDS))
    for number in range(1, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr)
        for connections in (ONE, MANY):
            for scenario in running:
                scenario.samples.setdefault(connections, []).append(_run(scenario, connections, seconds))


def _run(scenario: Scenario, connections: int, seconds: float) -> load.Sample:
    try:
        sample = uvloop.run(load.measure_calls(scenario.target, connections, seconds))
    except Exception as error:
        error.add_note(f"in the scenario {scenario.name}, at {connections} connections")
        if scenario.gateway:
            error.add_note(scenario.gateway.output()[-2000:])
        raise
    scenario.answered += sample.calls
    scenario.settle()
    if scenario.pid:
        scenario.resident_mb = max(scenario.resident_mb, psutil.Process(scenario.pid).memory_info().rss / 1e6)
    return sample


def _median(scenario: Scenario, connections: int, figure: str) -> float:
    return float(statistics.median(getattr(sample, figure) for sample in scenario.samples[connections]))


def _ratio(scenario: Scenario, baseline: Scenario, connections: int, figure: str) -> float:
    return _median(scenario, connections, figure) / _median(baseline, connections, figure)


def _check_listing(scenario: Scenario) -> Iterator[Check]:
    before = echo.counts(scenario.counters)
    tools, milliseconds = uvloop.run(load.measure_listing(scenario.target, LISTINGS))
    reached = sum(echo.counts(scenario.counters)) - sum(before)
    yield tools == LARGE_TOOLS, f"large: tools/list gives {tools:,} of {LARGE_TOOLS:,} tools in {milliseconds:.1f} ms"
    yield reached == 0, f"large: {LISTINGS} listings sent {reached} messages to the servers"


def _check_counts(scenario: Scenario) -> Check:
    counts = {"answered": scenario.answered, "at the server": echo.counts(scenario.counters).calls}
    if scenario.gateway:
        scenario.gateway.stop()
        counts["in the audit log"] = len(scenario.gateway.audit("call.started"))
    text = ", ".join(f"{count:,} {where}" for where, count in counts.items())
    return len(set(counts.values())) == 1, f"{scenario.name}: calls {text}"


def _check_targets(running: dict[str, Scenario]) -> Iterator[Check]:
    if not (tollhouse := running.get("tollhouse")):
        return
    memory = tollhouse.resident_mb
    yield memory < MAX_RESIDENT_MB, f"tollhouse: {memory:.0f} MB resident (under {MAX_RESIDENT_MB})"
    if baseline := running.get("passthrough"):
        ratio = _ratio(tollhouse, baseline, MANY, "per_second")
        text = f"tollhouse: {ratio:.2f} times the pass-through's calls/s at {MANY} (at least {MIN_THROUGHPUT_RATIO:g})"
        yield ratio >= MIN_THROUGHPUT_RATIO, text
        ratio = _ratio(tollhouse, baseline, ONE, "p50_ms")
        text = f"tollhouse: {ratio:.2f} times the pass-through's p50 at {ONE} (at most {MAX_LATENCY_RATIO:g})"
        yield ratio <= MAX_LATENCY_RATIO, text
    if large := running.get("large"):
        for connections in (ONE, MANY):
            ratio = _ratio(large, tollhouse, connections, "per_second")
            text = f"large: {ratio:.2f} times the calls/s with one tool at {connections} (at least {MIN_LARGE_RATIO:g})"
            yield ratio >= MIN_LARGE_RATIO, text


def _table(running: dict[str, Scenario]) -> Iterator[str]:
    """The figures, as a Markdown table."""
    baseline = running.get("passthrough")
    rows = [
        ["", f"p50 at {ONE}", f"Calls/s at {MANY}", "To pass-through", f"p50 at {MANY}", f"p99 at {MANY}", "Memory"]
    ]
    rows += [
        [
            SCENARIOS[name],
            f"{_median(scenario, ONE, 'p50_ms'):.2f} ms",
            f"{_median(scenario, MANY, 'per_second'):,.0f}",
            f"{_ratio(scenario, baseline, MANY, 'per_second'):.1f}x" if baseline else "",
            f"{_median(scenario, MANY, 'p50_ms'):.1f} ms",
            f"{_median(scenario, MANY, 'p99_ms'):.1f} ms",
            f"{scenario.resident_mb:.0f} MB" if scenario.pid else "",
        ]
        for name, scenario in running.items()
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    for label, *cells in rows:
        yield "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, widths)]) + " |"


if __name__ == "__main__":
    sys.exit(main())
