"""OpenTelemetry spans for runs, steps, model calls and tools, after the GenAI semantic conventions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from procnb.masking import Masker
from procnb.providers import Message, Part, asked_in, said_in
from procnb.providers.recognising import format_named
from procnb.providers.reply import whole_of
from procnb.providers.shapes import first
from procnb.runtime import tracing
from procnb.values import encoder

__all__ = ["instrument", "uninstrument"]

_REASONS = {
    "stop": ("", "stop", "end_turn", "stop_sequence", "complete", "completed"),
    "length": ("length", "max_tokens", "max_output_tokens"),
    "tool_call": ("tool_calls", "tool_call", "tool_use", "function_call", "requires_action"),
    "content_filter": ("content_filter", "content_filtered", "safety", "refusal", "guardrail_intervened"),
}
_PROVIDERS = {
    "google": "gcp.gemini",
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
_encode = encoder()


def instrument(tracer_provider: Any = None, *, capture_content: bool = False) -> None:
    """Send spans to that provider, or to the global one. `capture_content` adds prompts, replies and tools' values."""
    try:
        from opentelemetry import trace
    except ImportError as error:
        raise ImportError(
            "Tracing needs OpenTelemetry. Run: pip install opentelemetry-api opentelemetry-sdk"
        ) from error
    tracing.tracer = partial(_Span, trace.get_tracer("procnb", tracer_provider=tracer_provider), capture_content)


def uninstrument() -> None:
    """Send no more spans."""
    tracing.tracer = None


class _Span:
    def __init__(self, tracer: Any, content: bool, kind: str, facts: Mapping[str, Any], parent: Any) -> None:
        from opentelemetry import trace

        self._kind, self._content = kind, content
        name, attributes = _opening(kind, facts)
        context = trace.set_span_in_context(parent._span) if parent else None
        how = trace.SpanKind.CLIENT if kind == "model" else trace.SpanKind.INTERNAL
        self._span = tracer.start_span(name, context, how, _known(attributes))

    def enter(self) -> Callable[[], None]:
        from opentelemetry import context, trace

        return partial(context.detach, context.attach(trace.set_span_in_context(self._span)))

    def end(self, facts: Mapping[str, Any]) -> None:
        from opentelemetry.trace import StatusCode

        attributes = {f"procnb.{name}": facts.get(name) for name in ("status", "reused", "cost")}
        if "unedited" in facts:  # a fork changed it after the span began
            name, opening = _opening(self._kind, facts)
            self._span.update_name(name)
            attributes |= opening
        if not facts.get("reused"):  # a dashboard adds these up as tokens that were paid for
            attributes |= {f"gen_ai.usage.{name}": facts.get(name) for name in ("input_tokens", "output_tokens")}
        if self._content:
            masker = Masker()
            attributes |= {name: _encode(masker.tree(tree)) for name, tree in _content(self._kind, facts).items()}
        if facts["status"] in ("failed", "retrying", "cut"):
            cause = facts.get("error") or facts.get("http_status") or facts["status"]
            attributes["error.type"] = str(cause).partition(":")[0]
            self._span.set_status(StatusCode.ERROR)
        self._span.set_attributes(_known(attributes))
        self._span.end()


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _opening(kind: str, facts: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "step":
        return f"step {facts['step']}", {f"procnb.{name}": value for name, value in facts.items()}
    if kind == "run":
        operation, subject = "invoke_workflow", facts["name"]
        more = {
            "gen_ai.workflow.name": subject,
            "gen_ai.conversation.id": facts["thread"],
            "procnb.branch": facts["branch"],
        }
    elif kind == "tool":
        operation, subject = "execute_tool", facts["tool"]
        more = {"gen_ai.tool.name": subject, "gen_ai.tool.type": "function"}
    else:
        url, subject = urlsplit(facts["url"]), facts["model"]
        operation = format_named(facts["format"]).operation(url.path.rstrip("/"))
        provider = _PROVIDERS.get(facts["provider"], facts["provider"])
        is_vertex = "aiplatform" in (url.hostname or "") or "/publishers/" in url.path
        more = {
            "gen_ai.provider.name": "gcp.vertex_ai" if is_vertex else provider,
            "gen_ai.request.model": subject,
            "server.address": url.hostname,
            "server.port": url.port or (80 if url.scheme == "http" else 443),
        }
    return f"{operation} {subject or ''}".strip(), {"gen_ai.operation.name": operation, **more}


def _content(kind: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    if kind == "tool":
        return {f"gen_ai.tool.call.{name}": facts[name] for name in ("arguments", "result") if name in facts}
    if kind != "model":
        return {}
    format, asked = format_named(facts["format"]), asked_in(facts["request"], facts["format"])
    found: dict[str, Any] = {}
    if first(facts["request"], *format.system):  # one that is a message stays among the messages
        found["gen_ai.system_instructions"] = _message(asked.pop(0))["parts"]
    found["gen_ai.input.messages"] = list(map(_message, asked))
    whole = whole_of(format, facts.get("response"), facts.get("encoding"))
    said = said_in(facts.get("response"), facts.get("encoding"), facts["format"])
    if said and not format.has_choices:  # the conventions have one message for each choice
        said = [Message("assistant", [part for one in said for part in one.parts])]
    found["gen_ai.output.messages"] = [
        _message(one) | {"finish_reason": _reason(format.stop_reason(whole, i), one, facts["status"])}
        for i, one in enumerate(said)
    ]
    return found


def _reason(given: str, said: Message, status: str) -> str:
    reason = next((name for name, words in _REASONS.items() if given.lower() in words), given)
    return (
        "error" if status != "done" else "tool_call" if reason == "stop" and said.parts[-1].kind == "call" else reason
    )


def _message(message: Message) -> dict[str, Any]:
    is_results = bool(message.parts) and all(part.kind == "result" for part in message.parts)
    return {"role": "tool" if is_results else message.role, "parts": list(map(_part, message.parts))}


def _part(part: Part) -> dict[str, Any]:
    if part.kind == "call":
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.value}
    if part.kind == "result":
        return {"type": "tool_call_response", "id": part.id, "response": part.value}
    if part.kind == "image" and part.text.startswith("data:"):
        media, _, data = part.text.removeprefix("data:").partition(";base64,")
        return {"type": "blob", "modality": "image", "mime_type": media, "content": data}
    if part.kind == "image":
        return {"type": "uri", "modality": "image", "uri": part.text}
    if part.kind == "other":
        return {"type": "other", "value": part.value}
    return {"type": "reasoning" if part.kind == "thinking" else "text", "content": part.text}
