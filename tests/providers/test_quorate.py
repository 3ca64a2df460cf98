"""Drives the binary against the mock. Every run also checks what was refused, and that its transcript is exact."""

import base64
import datetime
import json
import subprocess
from typing import Annotated, Literal

import pytest
from mock_provider.provider import CACHED, INPUT, OUTPUT, REASONING, WRITTEN, Turn, objects, signature, thought
from mock_provider.server import JSON, KEY, TOOL_REPLIES
from pydantic import BaseModel, Field

# Each protocol's provider, and the path of its base URL.
MODELS = {
    "responses": ("openai", "/v1"),
    "chat": ("openai", "/v1"),
    "deepseek": ("openai-compatible", "/v1"),
    "anthropic": ("anthropic", "/v1"),
    "gemini": ("gemini", "/v1beta"),
    "ollama": ("ollama", ""),
}
ANSWER = Turn('{"city": "Tromsø"}')
CITY = {"city": "string"}
WEATHER = ("weather", {"city": "Tromsø"})
PARALLEL_CALLS = Turn("I will look.", {"own_1": WEATHER, "own_2": ("weather", {"city": "Oslo"})})


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    born: datetime.date | None = None


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=2, max_length=5)
    eldest: Cat = Field(description="Pydantic writes this beside a reference.")


def tree(**more):
    return {"type": "object", "properties": {"branches": {"type": "array", "items": {"$ref": "#"}}}} | more


CAT = {"kind": "cat", "lives": 9}
SCHEMAS = {
    "shorthand": ({"city": "string", "tags": "string[]"}, {"city": "Oslo", "tags": ["cold"]}),
    "pydantic": (Home.model_json_schema(), {"pets": [CAT, {"kind": "dog"}], "eldest": CAT}),
    "open": ({"facts": "object", "rest": "array"}, {"facts": {"any": 1}, "rest": [1, "a"]}),
    "recursive": (tree(), {"branches": [{}]}),
}


class Quorate:
    def __init__(self, binary, folder, mock, protocol, streams):
        self.binary, self.folder, self.mock, self.protocol, self.streams = binary, folder, mock, protocol, streams
        self.settings = ""

    def add_model(self, name, protocol, **settings):
        provider, path = MODELS[protocol]
        model = name.replace("/", "-")
        settings |= {"model": f"{provider}/{model}-model", "base_url": f"{self.mock.url}/{protocol}{path}"}
        settings |= {"api_key_env": "MOCK_KEY"} | ({"protocol": protocol} if protocol == "responses" else {})
        self.settings += f"[models.{name!r}]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in settings.items())

    def contract(self, role):
        # A bare list and a reference with a sibling are what providers refuse in a tool's schema.
        schema = {"type": "object", "$defs": {"city": {"type": "string"}}}
        schema["properties"] = {"city": {"$ref": "#/$defs/city", "description": "Where."}, "days": {"type": "array"}}
        tools = {name: {"http": {"url": f"{self.mock.url}/tools/{name}"}, "effect": "read"} for name in TOOL_REPLIES}
        tools["weather"]["input_schema"] = schema
        return {
            "workflow_id": "ask",
            "agent_roles": {"asked": {"prompt": "Where is it cold?", "stream": self.streams} | role},
            "tool_dependencies": {name: tools[name] for name in role.get("tools", [])},
            "execution_pattern": {"primary": "sequential", "steps": [{"agent_role": "asked"}]},
        }

    def run(self, *script, model=None, record=None, refused=(), status="success", **role):
        if "'default'" not in self.settings:
            self.add_model("default", self.protocol, **model or {})
        (self.folder / "contract.yaml").write_text(json.dumps(self.contract(role)))
        return self.run_path("contract.yaml", script, record, refused, status)

    def run_path(self, path, script, record, refused, status="success"):
        """Returns the envelope. `refused` has a part of each complaint that the mock is expected to make."""
        (self.folder / "quorate.toml").write_text(self.settings)
        self.mock.script = list(script)
        self.mock.exchanges.clear()
        command = [self.binary, "run", path, "--input", "-", "--transcript", "calls.jsonl", "--json"]
        given = {"input": json.dumps(record or {}), "cwd": self.folder, "env": {"MOCK_KEY": KEY}}
        ran = subprocess.run(command, **given, capture_output=True, text=True, timeout=60, check=False)
        assert len(self.mock.refusals) == len(refused), self.mock.refusals
        assert all(part in refusal for part, refusal in zip(refused, self.mock.refusals)), self.mock.refusals
        assert ran.stdout, ran.stderr
        envelope = json.loads(ran.stdout)
        assert envelope["status"] == status, envelope["errors"]
        assert not self.mock.script
        self.check_transcript()
        return envelope

    def check_transcript(self):
        lines = [json.loads(line) for line in (self.folder / "calls.jsonl").read_text().splitlines()]
        assert [line["request"] for line in lines] == self.requests
        for line, exchange in zip(lines, self.mock.exchanges):
            is_whole = exchange.content_type == JSON
            assert line["status"] == exchange.status
            assert line["response"] == (json.loads(exchange.response) if is_whole else exchange.response)
            if exchange.status == 200 and "embed" not in line["url"]:
                assert is_whole != self.streams

    @property
    def requests(self):
        return [exchange.request for exchange in self.mock.exchanges]

    def sent(self, *names, call=-1):
        """The values of these fields, at any depth of a request."""
        return [it[name] for it in objects(self.requests[call]) for name in names if name in it]

    def sent_schema(self, call=-1):
        return [it for it in self.sent("schema", "responseJsonSchema", "format", call=call) if "properties" in it]


@pytest.fixture(params=MODELS)
def protocol(request):
    return request.param


@pytest.fixture
def streams():
    return False


@pytest.fixture
def quorate(request, tmp_path, mock, protocol, streams):
    return Quorate(request.config.getoption("binary"), tmp_path, mock, protocol, streams)


plain_and_streamed = pytest.mark.parametrize("streams", [False, True], ids=["plain", "streamed"])


def only(*protocols):
    return pytest.mark.parametrize("protocol", protocols)


@plain_and_streamed
def test_text_and_usage(quorate, protocol):
    envelope = quorate.run(Turn("In Tromsø,\nin winter."), max_output_tokens=321)
    assert envelope["result"] == "In Tromsø,\nin winter."
    assert quorate.sent("max_tokens", "max_output_tokens", "maxOutputTokens", "num_predict") == [321]
    names = ["input_tokens", "output_tokens", "cached_input_tokens", "reasoning_tokens", "cache_write_tokens"]
    reported = {"ollama": 2, "gemini": 4}.get(protocol, 5)
    expected = dict(zip(names[:reported], [INPUT, OUTPUT, CACHED, REASONING, WRITTEN]))
    assert {name: count for name, count in envelope["usage"].items() if name in names} == expected


@plain_and_streamed
@pytest.mark.parametrize("kind", SCHEMAS)
def test_schema(quorate, protocol, kind):
    schema, answer = SCHEMAS[kind]
    assert quorate.run(Turn(json.dumps(answer)), output_schema=schema)["result"] == answer
    # Anthropic has no form for these two that leaves every answer possible.
    assert bool(quorate.sent_schema()) != (protocol == "anthropic" and kind in ("open", "recursive"))


@only("gemini")
def test_a_refused_schema_stays_in_the_prompt(quorate):
    quorate.run(Turn('{"branches": []}'), output_schema=tree(required=["branches"]), refused=["loops"])
    assert not quorate.sent_schema()
    assert "branches" in str(quorate.sent("systemInstruction"))


@plain_and_streamed
def test_reask(quorate, protocol):
    refused = ["prefill"] if protocol == "anthropic" else []
    envelope = quorate.run(Turn('{"town": "Bodo"}'), ANSWER, output_schema=CITY, refused=refused)
    assert envelope["result"] == {"city": "Tromsø"}
    assert '{"town": "Bodo"}' in quorate.sent("content", "text")


@plain_and_streamed
def test_tools_over_several_turns_with_a_schema(quorate, mock, protocol):
    script = [PARALLEL_CALLS, Turn("\n", {"own_3": ("weather", {})}), Turn('{"town": 1}'), ANSWER]
    envelope = quorate.run(*script, tools=["weather"], output_schema=CITY, effort="low")
    assert envelope["result"] == {"city": "Tromsø"}
    assert mock.tools_called == ["weather"] * 3
    last = json.dumps(quorate.requests[-1])
    assert last.count("overcast") == 3
    assert "Oslo" in last
    kept = thought if protocol in ("deepseek", "ollama") else signature
    for key in ("own_1", "own_3"):
        assert (kept("default-model", key) in last) != (protocol == "chat")
    # A server of one's own would hold every token to the schema, and its model could call no tool.
    assert bool(quorate.sent_schema()) != (protocol in ("chat", "deepseek", "ollama"))


@only("chat", "deepseek", "ollama")
def test_a_schema_can_be_forced_beside_tools(quorate):
    quorate.run(ANSWER, tools=["weather"], output_schema=CITY, model={"structured_output": True})
    assert quorate.sent_schema()


@only("chat")
@pytest.mark.parametrize(("name", "is_sent"), [("gpt-5", True), ("gpt-oss-20b", False)])
def test_openai_behind_a_proxy_gets_a_schema_beside_tools(quorate, name, is_sent):
    quorate.add_model("default", "chat")
    quorate.settings = quorate.settings.replace("default-model", name)
    quorate.run(ANSWER, tools=["weather"], output_schema=CITY)
    assert bool(quorate.sent_schema()) == is_sent


@pytest.mark.parametrize("fallback", MODELS)
def test_fallback_in_mid_conversation(quorate, mock, protocol, fallback):
    quorate.streams = (list(MODELS).index(protocol) + list(MODELS).index(fallback)) % 2 == 1
    quorate.add_model("spare", fallback)
    script = [PARALLEL_CALLS, None, Turn(calls={"own_3": WEATHER}), Turn("Tromsø")]
    # Only DeepSeek's complaint tells it from the servers that refuse `reasoning_content`.
    refused = ["reasoning_content"] if fallback == "deepseek" else []
    assert quorate.run(*script, tools=["weather"], fallback_model="spare", refused=refused)["result"] == "Tromsø"
    assert mock.tools_called == ["weather"] * 3
    last = json.dumps(quorate.requests[-1])
    assert last.count("overcast") == 3
    assert thought("default-model", "own_1") not in last
    assert signature("default-model", "own_1") not in last


@only("responses", "chat", "anthropic", "gemini", "ollama")
def test_every_effort(quorate, protocol):
    efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    sent = []
    for effort in efforts:
        quorate.run(ANSWER, effort=effort, max_output_tokens=321)
        sent += quorate.sent("effort", "reasoning_effort", "thinkingLevel", "thinkingBudget", "think")
    expected = {
        "anthropic": ["low", "low", "medium", "high", "xhigh", "max"],
        "gemini": [0, "MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH", "XHIGH"],
        "ollama": [False, "low", "low", "medium", "high", "high", "high"],
    }
    assert sent == expected.get(protocol, efforts)


@only("anthropic", "gemini")
def test_thinking_tokens(quorate):
    quorate.run(ANSWER, model={"thinking_tokens": 2048}, effort="high", max_output_tokens=100)
    assert quorate.sent("budget_tokens", "thinkingBudget") == [2048]
    assert quorate.sent("max_tokens", "maxOutputTokens") == [2148]


@pytest.mark.parametrize("effort", ["none", "high"])
def test_temperature_is_dropped_only_if_refused(quorate, protocol, effort):
    is_refused = protocol == "anthropic" or (protocol in ("responses", "chat") and effort == "high")
    quorate.run(ANSWER, temperature=0.25, effort=effort, refused=["temperature"] if is_refused else [])
    assert quorate.sent("temperature", call=0) == [0.25]
    assert quorate.sent("temperature") == ([] if is_refused else [0.25])


@only("chat", "anthropic", "gemini", "ollama")
def test_the_sampling_of_an_agent_actions_project(quorate, protocol):
    action = {"name": "ask", "prompt": "Where?", "schema": CITY, "model_vendor": "openai", "model_name": "m"}
    action |= {"top_p": 0.5, "stop": ["END"], "frequency_penalty": 0.25, "presence_penalty": 0.25}
    workflow = quorate.folder / "agent_workflow/w/agent_config/w.yml"
    workflow.parent.mkdir(parents=True)
    workflow.write_text(f"name: w\nactions: [{json.dumps(action)}]")
    (quorate.folder / "agent_actions.yml").write_text("project_name: p")
    quorate.add_model("openai/m", protocol)
    quorate.run_path(".", [ANSWER], {"month": 1}, refused=["top_p"] if protocol == "anthropic" else [])
    assert quorate.sent("top_p", "topP", call=0) == [0.5]
    assert quorate.sent("stop", "stop_sequences", "stopSequences") == [["END"]]


def test_a_field_that_the_types_lack_fails_the_run(quorate):
    envelope = quorate.run(model={"body.unknown": 1}, refused=["unknown: Extra inputs"], status="failure")
    assert envelope["errors"][0]["code"] == "MODEL_REQUEST_REJECTED"


@only("anthropic", "gemini")
def test_a_prompt_that_comes_out_empty(quorate):
    quorate.run(ANSWER, prompt="{{ input.nothing }}", instructions="{{ input.nothing }}", record={"nothing": ""})


@plain_and_streamed
@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_files_from_the_input_and_from_a_tool(quorate, protocol, kind):
    media_type, from_tool = TOOL_REPLIES[kind]
    files = [base64.b64encode(it).decode() for it in (from_tool[:-16] + b"of the input", from_tool)]
    asked = {"prompt": "See {{ input.file }}", "record": {"file": f"data:{media_type};base64,{files[0]}"}}
    if (protocol, kind) == ("ollama", "pdf"):
        assert quorate.run(status="failure", **asked)["errors"][0]["code"] == "MODEL_REQUEST_REJECTED"
        return
    script = [Turn(calls={"own_1": (kind, {}), "own_2": WEATHER}), ANSWER]
    quorate.run(*script, tools=[kind, "weather"], **asked)
    attached = str(quorate.sent("data", "images", *(["image_url"] if kind == "png" else ["file_data"])))
    for file in files:
        assert file in attached
        assert json.dumps(quorate.requests[-1]).count(file) == 1


@only("responses", "chat", "gemini", "ollama")
def test_embeddings_recall_an_earlier_answer(quorate, protocol):
    quorate.add_model("embedder", protocol)
    memory = {"namespace": "'trips'", "recall": 1, "embedding_model": "embedder"}
    quorate.run(Turn("In Bodo."), memory=memory)
    quorate.run(ANSWER, memory=memory, prompt="And in summer?")
    assert "And in summer?" in quorate.sent("input", "text", call=0)
    assert "In Bodo." in quorate.sent("content", "text")
