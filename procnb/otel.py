"""OpenTelemetry spans for runs, steps, model calls and tools, after the GenAI semantic conventions."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from procnb.inspect.chat_messages import asked_in, said_in
from procnb.masking import masked
from procnb.runtime import tracing
from procnb.values import encoder

__all__ = ["instrument", "uninstrument"]

_OPERATIONS = {"embeddings": "embeddings", "google": "generate_content"}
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
        if not facts.get("reused"):  # a dashboard adds these up as tokens that were paid for
            attributes |= {f"gen_ai.usage.{name}": facts.get(name) for name in ("input_tokens", "output_tokens")}
        if self._content:
            attributes |= {name: masked(text) for name, text in _content(self._kind, facts).items()}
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
        operation, subject, url = _OPERATIONS.get(facts["format"], "chat"), facts["model"], urlsplit(facts["url"])
        more = {"gen_ai.request.model": subject, "server.address": url.hostname, "server.port": url.port}
        more["gen_ai.provider.name"] = _PROVIDERS.get(facts["provider"], facts["provider"])
    return f"{operation} {subject or ''}".strip(), {"gen_ai.operation.name": operation, **more}


def _content(kind: str, facts: Mapping[str, Any]) -> dict[str, str]:
    if kind == "tool":
        return {f"gen_ai.tool.call.{name}": _encode(facts[name]) for name in ("arguments", "result") if name in facts}
    if kind != "model":
        return {}
    sides = {"input": asked_in(facts["request"]), "output": said_in(facts.get("response"), facts.get("encoding"))}
    return {
        f"gen_ai.{side}.messages": json.dumps(
            [{"role": one.role, "parts": list(map(_part, one.parts))} for one in messages]
        )
        for side, messages in sides.items()
    }


def _part(part: Any) -> dict[str, Any]:
    if part.kind == "call":
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": _encode(part.value)}
    if part.kind == "result":
        return {"type": "tool_call_response", "id": part.id, "response": _encode(part.value)}
    return {"type": "reasoning" if part.kind == "thinking" else "text", "content": part.text or f"[{part.kind}]"}
