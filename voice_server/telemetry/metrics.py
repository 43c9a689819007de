"""Prometheus metrics. No label holds anything that a caller, a client or a model chose."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from voice_server.journal import events
from voice_server.journal.accounts import USAGE_UNITS, usage_in
from voice_server.journal.journal import Journal
from voice_server.profiler.overlaps import OverlapTracker

GAPS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10)
STAGES = (0.005, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 2, 5)
LAGS = (0.002, 0.005, 0.01, 0.02, 0.04, 0.1, 0.25, 1)
WORK = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the library reads this variable when it is imported


@dataclass
class _Gauges(Collector):
    """The present state of the whole server."""

    calls: int
    limit: int
    degraded: Collection[str]
    backlogs: Mapping[str, int]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("voice_server_live_calls", "Calls in progress.", self.calls)
        yield GaugeMetricFamily("voice_server_call_limit", "Calls that are taken at once.", self.limit)
        parts = GaugeMetricFamily("voice_server_degraded", "1 for a part that is failing.", labels=["part"])
        for part in ("store", "chat model", "reasoner", "worker"):
            parts.add_metric([part], part in self.degraded)
        yield parts
        backlog = GaugeMetricFamily(
            "voice_server_webhook_backlog", "Messages that a webhook has not taken.", labels=["webhook"]
        )
        for setting in ("call_webhook", "result_webhook"):
            backlog.add_metric([setting], self.backlogs.get(setting, 0))
        yield backlog


class Metrics:
    """One server's Prometheus registry, fed by its calls' events.

    With `of_workers`, it shows the totals that all the workers keep in their `SHARED_FOLDER`.
    """

    def __init__(self, *, of_workers: bool = False) -> None:
        self.webhook_backlogs: dict[str, int] = {}  # by setting, as last counted in the store
        self._registry = registry = CollectorRegistry()
        if of_workers:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry, os.environ[SHARED_FOLDER])  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(
                f"{name}_seconds", meaning, labels, "voice_server", buckets=buckets, registry=registry
            )

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "voice_server", registry=registry)

        self._gap = histogram("gap", "From the caller's last sound to the first audio.", GAPS, "pipeline")
        self._stage = histogram("stage", "Each stage's part of a gap.", STAGES, "pipeline", "stage")
        self._hush = histogram("hush", "From a sound over the agent until it is quieter.", STAGES)
        self._stop = histogram("stop", "From an interruption until the agent is silent.", STAGES)
        self._buffer = histogram("client_buffer", "What a web client added to a gap.", STAGES)
        self._lag = histogram("loop_lag", "The latest frame in each two seconds of a call.", LAGS)
        self._jitter = histogram("jitter", "Jitter of the caller's packets.", LAGS)
        self._thought = histogram("thought", "One step of the reasoner, in a call.", WORK)
        self._tool = histogram("tool", "One run of a tool, in a call.", WORK, "tool", "outcome")
        self._calls = counter("calls", "Calls begun.", "pipeline")
        self._turns = counter("turns", "Turns that have ended, by whether they were answered.", "outcome")
        self._tokens = counter("tokens", "Tokens, estimated unless a provider gives them.", "model", "kind")
        self._usage = counter("usage", "What calls have used at providers.", "role", "model", "unit")
        self._packets = counter("packets", "Packets from callers.", "fate")
        self._late = counter("late_frames", "Frames that left over 40 ms late.")
        self._errors = counter("errors", "Error events.", "source")
        self._shed = counter("shed", "Optional work left out under strain.", "work")

    def exposition(self, calls: int, limit: int, degraded: Collection[str] = ()) -> bytes:
        """Return the metrics in Prometheus's text format. `degraded` names the parts that are failing."""
        gauges = _Gauges(calls, limit, degraded, self.webhook_backlogs)
        return generate_latest(self._registry) + generate_latest(gauges)

    async def follow(self, journal: Journal) -> None:
        """Update the metrics from a call's events, until it ends."""
        pipeline, awaits_reply, overlaps = "", False, OverlapTracker()
        tools: dict[str, float] = {}
        packets = {"received": 0, "lost": 0}
        async for event in journal.follow():
            self._count(event)
            if overlap := overlaps.read(event):
                for measure, milliseconds in (
                    (self._hush, overlap.hush_ms),
                    (self._stop, overlap.stop_ms),
                ):
                    if milliseconds is not None:
                        measure.observe(milliseconds / 1000)
            match event:
                case events.CallStarted():
                    self._calls.labels(pipeline := event.pipeline).inc()
                case events.TurnEnded() | events.CallEnded() | events.TurnReopened():
                    self._turns.labels("unanswered").inc(
                        awaits_reply and not isinstance(event, events.TurnReopened)
                    )
                    awaits_reply = isinstance(event, events.TurnEnded)
                case events.TurnTiming():
                    self._turns.labels("answered").inc(awaits_reply)
                    awaits_reply = False
                    self._gap.labels(pipeline).observe(event.gap_ms / 1000)
                    for stage, milliseconds in event.stages.items():
                        self._stage.labels(pipeline, stage).observe(milliseconds / 1000)
                case events.ToolStarted():  # only a real tool starts, so a made-up name is no label
                    tools[event.action] = event.at
                case events.ToolEnded() if event.action in tools:
                    self._tool.labels(event.tool, event.outcome).observe(event.at - tools.pop(event.action))
                case events.LineQuality():
                    for fate, total in (("received", event.received), ("lost", event.lost)):
                        self._packets.labels(fate).inc(max(total - packets[fate], 0))
                        packets[fate] = max(total, packets[fate])
        await journal.wait_until_whole()
        self._count_usage(journal.events[-1])

    def _count_usage(self, event: events.Event) -> None:
        for usage in usage_in([event]):
            for unit in USAGE_UNITS:
                if (amount := getattr(usage, unit)) > 0:
                    self._usage.labels(usage.role, usage.model, unit).inc(amount)

    def _count(self, event: events.Event) -> None:
        match event:
            case events.Generated() | events.Reasoned():
                model = "chat" if isinstance(event, events.Generated) else "reasoner"
                self._tokens.labels(model, "prompt").inc(event.prompt_tokens)
                self._tokens.labels(model, "output").inc(event.output_tokens)
                if model == "reasoner":
                    self._thought.observe(event.seconds)
            case events.Usage():
                self._count_usage(event)
            case events.LoopLag():
                self._lag.observe(event.worst_ms / 1000)
                self._late.inc(event.late_frames)
            case events.LineQuality():
                self._jitter.observe(event.jitter_ms / 1000)
            case events.ClientPlayed():
                self._buffer.observe(event.buffer_ms / 1000)
            case events.Failure():
                self._errors.labels(event.source).inc()
            case events.Shed():
                self._shed.labels(event.work).inc()
