"""A running daemon as Prometheus metrics. Users' names appear only as label values."""

import math
from collections.abc import Iterable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from guardband.replay.live import Live
from guardband.replay.summary import BACKOFF_CAUSES, Summary
from guardband.runlog.records import Step
from guardband.wire.orders import State


class LiveMetrics(Collector):
    """Of a daemon that has gone silent, nothing is offered but that fact."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def collect(self) -> Iterator[Metric]:
        live, summary = self._live, self._live.summary()
        yield _one("up", "Whether the daemon was heard in the last 3 s.", live.up)
        if not (live.up and live.pulse and summary):
            return
        yield from _of_state(live.pulse.state)
        yield from _of_summary(summary)
        yield from _of_forecasts(live.pulse.state)
        if live.step:
            yield _one("last_step_age_seconds", "Time since the last step.", live.step_age_s)
            yield from _of_step(live.step, summary)
            limits = summary.header.limit_names
            depths = map(live.excursion, range(len(limits)))
            yield _each("excursion", "Deepest crossing in a minute.", "limit", limits, depths)
            yield from _of_learning(summary)


def _of_state(state: State) -> Iterator[Metric]:
    yield _each("mode", "1 for the daemon's mode.", "mode", [state.mode], [1])
    yield _one("plant_connected", "Whether the plant side answers.", state.connected)
    yield _one("armed", "Whether the plant side applies commands.", state.armed)
    yield _one("plant_fault", "Whether a fault is latched.", state.fault is not None)
    yield _one("steps_total", "Steps taken.", state.steps)
    yield _one("missed_ticks_total", "Ticks with no step.", state.missed)
    yield _one("late_commands_total", "Commands too late to be applied.", state.late)
    yield _one("log_dropped_records_total", "Records that the log lost.", state.dropped)
    yield _one("log_failing", "Whether the disk refuses the log.", state.log_error is not None)


def _of_summary(summary: Summary) -> Iterator[Metric]:
    flags, limits = summary.flags, summary.limits
    yield _one("judged_steps_total", "Steps seen that the law drove.", summary.driven)
    yield _one("infeasible_steps_total", "Steps seen that gave way.", flags["infeasible"])
    yield _one("sensor_fault_steps_total", "Steps seen with a bad reading.", flags["fault"])
    yield _each("risk", "The stated risk.", "limit", limits.names, limits.latest_risk.tolist())
    noise = limits.noise.tolist()
    yield _each("noise_deviation", "The spread that noise gives.", "limit", limits.names, noise)
    crossed = [result.violations for result in limits.results()]
    yield _each("violations_total", "Crossings seen under the law.", "limit", limits.names, crossed)


def _of_step(step: Step, summary: Summary) -> Iterator[Metric]:
    limits, scenario = summary.header.limit_names, summary.scenario
    margins, backoff = summary.latest("margins"), summary.latest("backoff")
    yield _each("margin", "Distance inside the limit.", "limit", limits, margins.tolist())
    yield _each("backoff", "Distance that the mean keeps.", "limit", limits, backoff.tolist())
    yield _each("measurement", "The last reading.", "signal", scenario.outputs, step.y)
    yield _each("input", "The input applied.", "signal", scenario.model.inputs, step.applied)
    yield _one("compute_seconds", "From sample in to command out.", step.compute_s)
    yield _one("late_seconds", "How late the last sample was taken.", step.late_s)


def _of_forecasts(state: State) -> Iterator[Metric]:
    found = state.forecasts.values()
    for name, text, values in (
        ("forecast_stale", "Late, short or missing.", [x.trouble is not None for x in found]),
        ("forecast_age_seconds", "Since it came.", [x.age_s for x in found]),
        ("forecast_left_seconds", "Until it runs out.", [x.ends_in_s for x in found]),
    ):
        yield _each(name, text, "signal", list(state.forecasts), values)


def _of_learning(summary: Summary) -> Iterator[Metric]:
    for field in BACKOFF_CAUSES:
        parts = summary.latest(field).tolist()
        yield _each(field, "A part of the back-off.", "limit", summary.header.limit_names, parts)
    learned = summary.parameters
    for name, text, values in (
        ("parameter", "What has been learned.", [each.value for each in learned]),
        ("parameter_deviation", "Its standard deviation.", [each.deviation for each in learned]),
        (
            "parameter_drift",
            "The share of its stated value by which it is surely off.",
            [each.drift / abs(each.stated) if each.stated else None for each in learned],
        ),
    ):
        yield _each(name, text, "parameter", [each.name for each in learned], values)


def _family(name: str, text: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"guardband_{name}", text, labels=labels)


def _one(name: str, text: str, value: float) -> Metric:
    family = _family(name, text, [])
    family.add_metric([], float(value))
    return family


def _each(
    name: str, text: str, label: str, names: list[str], values: Iterable[float | None] | None
) -> Metric:
    family = _family(name, text, [label])
    for item, value in zip(names, values or (), strict=False):
        if value is not None and math.isfinite(value):
            family.add_metric([item], value)
    return family
