"""A call as an OpenTelemetry trace, after its GenAI conventions. No span holds what was said."""

from typing import Any

from voice_server.engines.choices import engine_name
from voice_server.engines.plugins import reasoners_settings
from voice_server.errors import VoiceServerError
from voice_server.profiler.profile import Interval, Profile
from voice_server.settings import Settings

QUEUED_SPANS = 50_000  # a long call's come all at once
EXPORT_SECONDS = 3
PROVIDERS = {"llama": "llama.cpp", "gguf": "llama.cpp", "openai-responses": "openai", "gemini": "gcp.gemini"}


class Traces:
    """Exports each ended call as a trace over OTLP/HTTP. Its methods block, so call them in a thread."""

    def __init__(self, endpoint: str, agent_name: str) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
        except ImportError:
            raise VoiceServerError("otel_endpoint needs the otel extra: pip install '.[otel]'") from None
        exporter = OTLPSpanExporter(
            f"{endpoint.removesuffix('/v1/traces')}/v1/traces", timeout=EXPORT_SECONDS
        )
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "voice-server"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(exporter, QUEUED_SPANS, schedule_delay_millis=1000)
        )
        self._tracer = self._provider.get_tracer("voice_server")
        self._agent = agent_name

    def export(self, profile: Profile, started: float, settings: Settings) -> None:
        """Queue a call's spans, with the models that `settings` name. It `started` at this Unix time."""
        from opentelemetry.context import Context
        from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

        def add(name: str, span: Interval, parent: Context, attributes: dict[str, Any]) -> Context:
            kind = SpanKind.CLIENT if "gen_ai.request.model" in attributes else SpanKind.INTERNAL
            attributes = attributes | {"gen_ai.conversation.id": profile.call_id}
            made = self._tracer.start_span(
                name, parent, kind, attributes, start_time=int((started + span.since) * 1e9)
            )
            if "error.type" in attributes:
                made.set_status(StatusCode.ERROR)
            made.end(int((started + span.until) * 1e9))
            return set_span_in_context(made)

        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": self._agent}
        whole = Interval("call", 0, profile.seconds)
        call = add(
            f"invoke_agent {self._agent}", whole, Context(), agent | {"voice.pipeline": profile.pipeline}
        )
        for turn in profile.turns:
            figures = {f"voice.critical_path.{stage}_ms": length for stage, length in turn.stages.items()}
            outcome = {"error.type": "unanswered"} if turn.gap_ms is None else {"voice.gap_ms": turn.gap_ms}
            gap = Interval("turn", turn.since, turn.since + (turn.gap_ms or 0) / 1000)
            parent = add("turn", gap, call, {"voice.turn": turn.number, **figures, **outcome})
            for span in turn.spans:
                add(span.name, span, parent, {f"voice.{name}": value for name, value in span.details.items()})
        models = {
            "chat": _model(settings, "llm"),
            "reasoner": _model(reasoners_settings(settings), "reasoner"),
        }
        for span in profile.work:
            attributes = self._attributes_of(span, models)
            subject = attributes.get("gen_ai.tool.name") or attributes["gen_ai.request.model"]
            add(f"{attributes['gen_ai.operation.name']} {subject}", span, call, attributes)

    def close(self) -> None:
        self._provider.shutdown()

    def _attributes_of(self, span: Interval, models: dict[str, dict[str, Any]]) -> dict[str, Any]:
        details = span.details
        if span.name == "tool":
            return {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": details["tool"],
                "gen_ai.tool.call.id": details["action"],
            } | ({} if details["outcome"] == "done" else {"error.type": details["outcome"]})
        return models[span.name] | {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.input_tokens": details["prompt_tokens"],
            "gen_ai.usage.output_tokens": details["output_tokens"],
            "voice.role": span.name,
        }


def _model(settings: Settings, role: str) -> dict[str, Any]:
    engine = engine_name(settings, role)
    return {
        "gen_ai.provider.name": PROVIDERS.get(engine, engine),
        "gen_ai.request.model": getattr(settings, f"{role}_model") or "default",
    }
