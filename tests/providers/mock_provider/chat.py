"""Chat completions: OpenAI's own, and DeepSeek's, which add `reasoning_content`."""

import json
from collections.abc import Iterator
from typing import Any

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import (
    CompletionCreateParamsNonStreaming,
    CompletionCreateParamsStreaming,
)

from .provider import CACHED, INPUT, OUTPUT, REASONING, WRITTEN, Turn, objects, pieces, thought
from .responses import OpenAI
from .schemas import check_for_openai, check_tool
from .strict import Json, conform, require


class Chat(OpenAI):
    reply_type = ChatCompletion
    event_type = ChatCompletionChunk

    def check(self, model: str, body: Json) -> None:
        conform(CompletionCreateParamsStreaming if body.get("stream") else CompletionCreateParamsNonStreaming, body)
        self.check_for_effort(body, body.get("reasoning_effort"))
        require(body.get("stream") or "stream_options" not in body, "stream_options is only for streams")
        for function in (tool["function"] for tool in body.get("tools", [])):
            check_tool(function["name"], function["parameters"])
            check_for_openai(function["parameters"], function.get("strict", False))
        if form := body.get("response_format", {}).get("json_schema"):
            check_for_openai(form["schema"], form.get("strict", False))

        unanswered: list[str] = []
        messages: list[Json] = [*body["messages"], {"role": "assistant"}]
        for message in messages:
            if message["role"] == "tool":
                require(message["tool_call_id"] in unanswered, "a tool message must answer a preceding call")
                unanswered.remove(message["tool_call_id"])
            else:
                require(not unanswered, "tool_calls must be followed by a tool message for each")
                unanswered = [call["id"] for call in message.get("tool_calls", [])]

    def reply(self, model: str, body: Json, turn: Turn) -> Json:
        message: Json = {"role": "assistant", "content": turn.text or None, "refusal": None}
        for key, (name, arguments) in turn.calls.items():
            function = {"name": name, "arguments": json.dumps(arguments)}
            message.setdefault("tool_calls", []).append({"id": key, "type": "function", "function": function})
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if turn.calls else "stop"}
        usage: Json = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        usage["prompt_tokens_details"] = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
        usage["completion_tokens_details"] = {"reasoning_tokens": REASONING}
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model}
        return head | {"choices": [choice], "usage": usage}

    def events(self, body: Json, reply: Json) -> Iterator[Json]:
        [choice] = reply["choices"]
        message = choice["message"]
        deltas: list[Json] = [{"role": "assistant"}]
        for name in ("reasoning_content", "content"):
            deltas += [{name: piece} for piece in pieces(message.get(name) or "")]
        for index, call in enumerate(message.get("tool_calls", [])):
            start = call | {"function": call["function"] | {"arguments": ""}}
            rest = [{"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"])]
            deltas += [{"tool_calls": [part | {"index": index}]} for part in [start, *rest]]
        head = reply | {"object": "chat.completion.chunk", "usage": None}
        yield from (head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if body.get("stream_options", {}).get("include_usage"):
            yield head | {"choices": [], "usage": reply["usage"]}


def as_openai_has_it(value: Json) -> Json:
    copy: Json = json.loads(json.dumps(value))
    for inner in objects(copy):
        inner.pop("reasoning_content", None)
    return copy


class DeepSeek(Chat):
    def check_for_effort(self, body: Json, effort: str | None) -> None:
        """It takes what OpenAI refuses of a model that thinks."""

    def check(self, model: str, body: Json) -> None:
        super().check(model, as_openai_has_it(body))
        for message in (it for it in body["messages"] if it.get("tool_calls")):
            key = message["tool_calls"][0]["id"]
            given = message.get("reasoning_content")
            # Another model's turn needs the field too, but it may be blank.
            is_back = given == thought(model, key) if key.startswith("own_") else isinstance(given, str)
            require(is_back, "The `reasoning_content` in the thinking mode must be passed back to the API.")

    def reply(self, model: str, body: Json, turn: Turn) -> Json:
        reply = super().reply(model, body, turn)
        reply["choices"][0]["message"]["reasoning_content"] = thought(model, turn.key)
        return reply

    def check_reply(self, expected: Any, reply: Json) -> None:
        super().check_reply(expected, as_openai_has_it(reply))
