//! What models and tools send back, and what their calls bear.

use serde_json::{Value, json};

use crate::support::*;

const ID: &str = "89490200001234567891";

/// With a model, and a service behind the tools.
async fn setting() -> (Place, Provider, Provider) {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    (place, model, Provider::serve(&mut Place::new()).await)
}

fn reading(service: &Provider) -> Value {
    merged(service.write_tool("look", false), json!({"effect": "read"}))
}

/// Each call is its id, its tool and the text of its arguments.
fn calling(calls: &[(&str, &str, Option<&str>)]) -> Reply {
    let call =
        |(id, name, arguments): &(_, _, _)| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let mut reply = Reply::calling("", Value::Null);
    reply.body["choices"][0]["message"]["tool_calls"] = calls.iter().map(call).collect();
    reply
}

#[tokio::test]
async fn calls_get_arguments_and_ids_of_their_own_and_the_model_hears_what_it_can_mend() {
    let (place, model, service) = setting().await;
    service.script([Reply::of(200, json!("found"))]);
    model.script([
        calling(&[("c", "look", Some("")), ("c", "look", None), ("", "look", Some("{\"a\":"))]),
        Reply::text(1),
    ]);
    let contract = with_agent(json!({"look": reading(&service)}), json!({"tools": ["look"]}));
    expect(&place.run(contract, json!({}), json!({})).await, json!({"result": 1}));
    assert_eq!(service.bodies(), [json!({}), json!({})]);
    let messages = model.bodies()[1]["messages"].clone();
    let ids: Vec<&Value> = (0..3).map(|index| &messages[2]["tool_calls"][index]["id"]).collect();
    assert_eq!(ids, [3, 4, 5].map(|index| &messages[index]["tool_call_id"]));
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), 3);
    assert!(messages[5]["content"].as_str().unwrap().contains("not JSON"));
}

#[tokio::test]
async fn reads_of_one_turn_are_made_together_and_a_write_waits_for_them() {
    let (mut place, model, service) = setting().await;
    place.set("QUORATE_CONCURRENCY", 1);
    let tools = json!({"look": reading(&service), "pay": service.write_tool("pay", false)});
    let contract = merged(with_agent(tools, json!({"tools": ["look", "pay"]})), json!({"budget": {"invocations": 5}}));
    model.script([
        calling(&[("a", "look", Some("{}")), ("b", "look", Some("{}")), ("c", "pay", Some("{}"))]),
        Reply::text(1),
    ]);
    let answering = async {
        let reads = [service.next().await, service.next().await];
        assert!(service.requests().iter().all(|request| request.path == "/look"));
        reads.into_iter().for_each(|read| read.say(json!(1)));
        service.next().await.say(json!(1));
    };
    expect(&tokio::join!(place.run(contract, json!({}), json!({})), answering).0, json!({"result": 1}));
}

#[tokio::test]
async fn a_turn_of_format_1_is_read() {
    let turn = json!([{"id": "c1", "name": "look", "arguments": {"q": 1}, "signatures": null}]);
    let mut fleet = Fleet::new().await;
    let service = Provider::serve(&mut Place::new()).await;
    service.script([Reply::of(200, json!("found"))]);
    fleet.provider.script([Reply::text(1)]);
    fleet.deploy(&with_agent(json!({"look": reading(&service)}), json!({"tools": ["look"]}))).await;
    let run = fleet.trigger("w", json!({})).await;
    let record = quorate_wire::Turn { reply: quorate_wire::Data::new(turn), attempt: 1, ..Default::default() };
    let key = quorate_wire::Key::parse("turn:a:1").unwrap();
    fleet.runtime.journal.create(&quorate_wire::RunId::parse(&run).unwrap(), &key, record).await.unwrap();
    fleet.add(&["worker"]).await;
    expect(&fleet.outcome(&run).await, json!({"result": 1}));
    assert_eq!(service.bodies(), [json!({"q": 1})]);
    expect(&fleet.provider.bodies()[0], json!({"messages.3.content": "\"found\""}));
}

#[tokio::test]
async fn a_long_id_keeps_its_digits_from_a_model_a_tool_and_a_file() {
    let (place, model, service) = setting().await;
    let with_id = format!("{{\"id\": {ID}}}");
    service.script([Reply::raw(200, with_id.clone())]);
    let role = json!({"tools": ["look"], "output_schema": {"id": "integer"}});
    let contract = with_agent(json!({"look": reading(&service)}), role);
    place.write("w.yaml", merged(contract, json!({"input_contract": {"id": "integer"}})));
    for (file, text) in
        [("in.csv", format!("id\n{ID}")), ("in.yaml", format!("id: {ID}")), ("in.json", with_id.clone())]
    {
        model.script([calling(&[("c", "look", Some(&with_id))]), Reply::text(&with_id)]);
        let envelope = place.write(file, text).quorate(&format!("run w.yaml --input {file} --json")).await.value();
        expect(&envelope, json!({"result.id": ID}));
        assert_eq!(model.bodies()[1]["messages"].to_string().matches(ID).count(), 3, "{file}");
    }
    assert_eq!(service.bodies()[0], json!({"id": ID}));
}

#[tokio::test]
async fn a_reply_that_never_ends_is_cut_off() {
    for streams in [false, true] {
        let (place, model, _) = setting().await;
        let answering = async {
            let reply = model.next().await.stream();
            let more = format!("data: {}", "a ".repeat(1 << 19));
            while reply.send(&more).await {}
        };
        let running = place.run(with_agent(json!({}), json!({"stream": streams})), json!({}), json!({}));
        expect(&tokio::join!(running, answering).0, json!({"errors.0.code": "VALUE_TOO_LARGE"}));
    }
}

#[tokio::test]
async fn a_stream_without_its_end_is_asked_for_again_and_the_terminal_says_so() {
    let (place, model, _) = setting().await;
    place.write("w.yaml", with_agent(json!({}), json!({"stream": true})));
    let mut running = Process::start(&mut place.command("run w.yaml"));
    let first = model.next().await.stream();
    first.write("<think>hidden</think>Half a\u{1b}").await;
    running.logs("[a] Half a\u{fffd}").await;
    first.send(chunk(json!({"delta": {}, "finish_reason": "stop"}))).await;
    drop(first);
    let second = model.next().await.stream();
    second.write("Whole.").await;
    second.finish().await;
    assert_eq!(running.ended().await, Some(0));
    let shown = running.log();
    assert!(shown.contains("[a starts again]\n[a] Whole.\n") && !shown.contains("hidden"), "{shown}");
}

#[tokio::test]
async fn an_output_that_holds_an_error_fails_unless_its_schema_declares_that() {
    let (place, model, _) = setting().await;
    for (schema, answer, wanted) in [
        (
            json!({"ok": "boolean"}),
            json!({"error": "no data"}),
            json!({"errors.0.code": "AGENT_ERROR", "usage.model_calls": 1}),
        ),
        (Value::Null, json!({"error": {"code": "NO_DATA", "message": "m"}}), json!({"errors.0.code": "NO_DATA"})),
        (Value::Null, json!({"error": null}), json!({"status": "success"})),
        (json!({"error": "string"}), json!({"error": "a typo in line 2"}), json!({"status": "success"})),
    ] {
        model.script([Reply::text(answer)]);
        expect(&place.run(with_agent(json!({}), json!({"output_schema": schema})), json!({}), json!({})).await, wanted);
    }
}

#[tokio::test]
async fn an_http_tools_reply_is_decoded_as_it_declares_and_its_advice_is_heard() {
    let (place, _, service) = setting().await;
    let step = merged(calls("look"), json!({"timeout_ms": 2000}));
    let contract = with_tools(json!([step]), json!({"look": reading(&service)}));
    let elsewhere = "the tool answered 302: it redirects to https://example.com/login, which is not followed";
    for (reply, wanted) in [
        (
            Reply::raw(200, b"gr\xf6\xdfe").with("content-type", "text/plain; charset=\"ISO-8859-1\""),
            json!({"result": "größe"}),
        ),
        (Reply::raw(200, "\u{feff}{\"a\": 1}"), json!({"result.a": 1})),
        (Reply::raw(200, b"\xff\xfe1\x00"), json!({"result": 1})),
        (Reply::raw(200, "png").with("content-type", "image/png"), json!({"result": "data:image/png;base64,cG5n"})),
        (
            Reply::error(302).with("location", "https://example.com/login?token=t"),
            json!({"errors.0.message": elsewhere}),
        ),
        (Reply::error(503).with("retry-after", 3600), json!({"status": "timeout"})),
        (Reply::error(403).with("retry-after", 3600), json!({"status": "timeout"})),
    ] {
        service.script([reply, Reply::of(200, json!("tried again"))]);
        expect(&place.run(&contract, json!({}), json!({})).await, wanted);
    }
}

#[tokio::test]
async fn steps_read_the_runs_facts_and_every_call_bears_its_correlation_id_and_trace() {
    let (mut place, _, service) = setting().await;
    service.script([Reply::of(200, json!({}))]);
    let function = r#"
import json, sys
print('{"protocol": 1, "functions": ["f"]}', flush=True)
for line in sys.stdin:
    call = json.loads(line)
    print(json.dumps({"output": call["correlation_id"] + " " + call["traceparent"]}), flush=True)
"#;
    place.write("steps.py", function).write("show.sh", r#"printf '%s %s' "$CORRELATION_ID" "$TRACEPARENT""#);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    let server = repository().join("tests/tools/stock_server.py");
    place.write(
        "quorate.toml",
        format!("allowed_commands = ['sh show.sh']\n[mcp_servers.s]\ncommand = ['python3', {server:?}]"),
    );
    let tools = json!({
        "look": reading(&service),
        "command": {"command": {"run": ["sh", "show.sh"]}, "effect": "read"},
        "function": {"function": "f", "effect": "read"},
        "mcp": {"mcp": {"server": "s", "tool": "caller"}, "effect": "read"},
    });
    let gather = merged(calls("look"), json!({"with": {"run": "run", "seen": "[command, function, mcp.result]"}}));
    let steps = json!([calls("mcp"), calls("command"), calls("function"), gather]);
    let envelope = place.run(with_tools(steps, tools), json!({}), json!({})).await;
    let id = envelope["run_id"].as_str().unwrap();
    let request = service.requests().remove(0);
    let facts = json!({"id": id, "correlation_id": id, "started_at": envelope["timing"]["started_at"]});
    assert_eq!(request.body["run"], facts);
    let header = |name| request.headers[name].to_str().unwrap();
    assert!(header("user-agent").starts_with("quorate/"));
    let of_http = json!(format!("{} {}", header("x-correlation-id"), header("traceparent")));
    for seen in request.body["seen"].as_array().unwrap().iter().chain([&of_http]) {
        assert!(seen.as_str().unwrap().starts_with(&format!("{id} 00-{}-", id.replace('-', ""))), "{seen}");
    }
}

#[tokio::test]
async fn a_replay_reads_the_first_runs_id_and_so_makes_no_second_write() {
    let (place, _, shop) = setting().await;
    let pay = merged(calls("pay"), json!({"with": {"reference": "run.id"}}));
    let tools = json!({"pay": shop.write_tool("pay", false), "ship": shop.write_tool("ship", false)});
    shop.script([Reply::of(200, json!({})), Reply::error(400), Reply::of(200, json!({}))]);
    place.write("w.yaml", with_tools(json!([pay, calls("ship")]), tools)).quorate("run w.yaml").await.exits(1);
    place.quorate("run w.yaml").await.exits(0);
    assert_eq!(shop.requests().iter().map(|it| &it.path).collect::<Vec<_>>(), ["/pay", "/ship", "/ship"]);
}

#[tokio::test]
async fn an_mcp_server_of_the_newest_revision_alone_gives_images_and_long_ids() {
    let (place, model, _) = setting().await;
    let server = repository().join("tests/tools/stock_server.py");
    place.write("quorate.toml", format!("[mcp_servers.s]\ncommand = ['python3', {server:?}, 'newest']"));
    let tool = |name| json!({"mcp": {"server": "s", "tool": name}, "effect": "read"});
    let contract =
        with_agent(json!({"photo": tool("photo"), "cards": tool("cards")}), json!({"tools": ["photo", "cards"]}));
    model.script([calling(&[("a", "photo", None), ("b", "cards", None)]), Reply::text(1)]);
    expect(&place.run(contract, json!({}), json!({})).await, json!({"result": 1}));
    let wanted = json!({
        "messages.3.content": r#"{"text":"","attachments":["[attachment 1]"]}"#,
        "messages.4.content": r#"{"result":["89490200001234567891","89490200001234567892"]}"#,
        "messages.5.content.0.image_url.url": "data:image/png;base64,cG5n",
    });
    expect(&model.bodies()[1], wanted);
}
