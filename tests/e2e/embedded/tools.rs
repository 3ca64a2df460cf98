//! Calling tools, from steps and from agents.

use serde_json::{Value, json};

use crate::support::*;

async fn setting() -> (Place, Provider) {
    let mut place = Place::new();
    let server = Provider::serve(&mut place).await;
    place.set("PAY_KEY", "pay-s3cret");
    place.set("OPENAI_API_KEY", "model-s3cret");
    (place, server)
}

async fn call(place: &Place, tool: Value, input: Value) -> Value {
    place
        .run(with_tools(json!([calls("t")]), json!({"t": merged(json!({"effect": "read"}), tool)})), input, json!({}))
        .await
}

#[tokio::test]
async fn values_stay_text_in_a_request_and_secrets_do_not_come_back() {
    let (place, server) = setting().await;
    server.rule(|request| Some(Reply::of(200, json!({"echo": request.headers["authorization"].to_str().unwrap()}))));
    let headers = json!({"Authorization": "Bearer ${PAY_KEY}", "X-Note": "{{ arguments.note }}"});
    let tool = json!({"http": {"method": "get", "url": format!("{}/orders/{{{{ arguments.id }}}}/lines", server.url), "headers": headers}});
    expect(
        &call(&place, tool.clone(), json!({"id": "../a?b#c@d", "note": "${PAY_KEY}"})).await,
        json!({"result.echo": "Bearer [secret]"}),
    );
    let request = server.requests().remove(0);
    assert_eq!(
        (&*request.path, &request.headers["x-note"]),
        ("/orders/..%2Fa%3Fb%23c%40d/lines", &"${PAY_KEY}".parse().unwrap())
    );
    for input in [json!({"id": "..", "note": "a"}), json!({"id": 1, "note": "a\r\nHost: b"}), json!({"note": "a"})] {
        expect(&call(&place, tool.clone(), input).await, json!({"errors.0.code": "ARGUMENTS_INVALID"}));
    }
    let of_models = json!({"http": {"url": server.url, "headers": {"Authorization": "${OPENAI_API_KEY}"}}});
    expect(&call(&place, of_models, json!({})).await, json!({"errors.0.code": "TOOL_NOT_CONFIGURED"}));
    assert_eq!(server.requests().len(), 1);
}

fn bodiless(method: &str, url: String, more: Value) -> Value {
    let effect = if method == "GET" { "read" } else { "write" };
    merged(json!({"http": {"method": method, "url": url}, "effect": effect}), more)
}

#[tokio::test]
async fn a_get_or_a_delete_sends_the_arguments_that_are_named_and_no_others() {
    let (place, server) = setting().await;
    let input = json!({"id": 7, "force": true, "q": "a&b=c", "email": "private", "filter": {"state": "old"}});
    let one = "/orders/{{ arguments.id }}";
    let named = json!({"with": {"id": "input.id", "force": "input.force", "absent": null}});
    let schema = json!({"input_schema": {"id": "integer", "q": "string"}});
    for (method, path, of_step, of_tool, wanted) in [
        ("DELETE", one, named, json!({}), Some("/orders/7?force=true")),
        ("GET", one, json!({"with": "{id: input.id, q: input.q}"}), json!({}), Some("/orders/7?q=a%26b%3Dc")),
        ("GET", one, json!({}), schema.clone(), Some("/orders/7?q=a%26b%3Dc")),
        ("GET", "/find?v=1", json!({}), schema, Some("/find?v=1&id=7&q=a%26b%3Dc")),
        ("GET", one, json!({}), json!({}), Some("/orders/7")),
        ("GET", one, json!({"with": "input"}), json!({}), Some("/orders/7")),
        ("GET", "/status", json!({}), json!({}), Some("/status")),
        ("DELETE", "/cache", json!({"with": {}}), json!({}), Some("/cache")),
        // These would lose their filter.
        ("DELETE", "/orders", json!({}), json!({}), None),
        ("GET", "/orders", json!({"with": "input.filter"}), json!({}), None),
    ] {
        server.script([Reply::of(200, json!({}))]);
        let tool = bodiless(method, format!("{}{path}", server.url), of_tool);
        let contract = with_tools(json!([merged(calls("t"), of_step)]), json!({"t": tool}));
        let envelope = place.run(contract, input.clone(), json!({})).await;
        assert_eq!(server.requests().first().map(|request| &*request.path), wanted, "{envelope}");
        if wanted.is_none() {
            expect(&envelope, json!({"errors.0.code": "ARGUMENTS_INVALID"}));
        }
    }
}

#[tokio::test]
async fn a_compensation_and_a_model_send_their_arguments_as_a_query() {
    let (place, model) = setting().await;
    let shop = Provider::serve(&mut Place::new()).await;
    let cancel = bodiless("DELETE", format!("{}/orders/{{{{ arguments.id }}}}", shop.url), json!({}));
    let undo = json!({"compensation": {"tool": "cancel", "with": {"id": "result.id", "why": "'undone'"}}});
    let tools = json!({"order": merged(shop.write_tool("order", true), undo), "cancel": cancel});
    shop.script([Reply::of(200, json!({"id": 7}))]);
    place.run(with_tools(json!([calls("order"), agent("a")]), tools), json!({}), json!({"a": broken()})).await;
    assert_eq!(shop.requests()[1].path, "/orders/7?why=undone");

    model.script([Reply::calling("cancel", json!({"id": 8, "force": true})), Reply::text(1)]);
    place.run(with_agent(json!({"cancel": cancel}), json!({"tools": ["cancel"]})), json!({}), json!({})).await;
    assert_eq!(shop.requests()[2].path, "/orders/8?force=true");
}

#[tokio::test]
async fn a_call_is_refused_if_its_gate_saw_an_argument_that_would_not_be_sent() {
    let (place, server) = setting().await;
    server.script([Reply::of(200, json!({}))]);
    let tool = bodiless("DELETE", format!("{}/orders/{{{{ arguments.id }}}}", server.url), json!({}));
    for before in ["remove", "t"] {
        let mut contract = with_tools(json!([merged(calls("t"), json!({"step_id": "remove"}))]), json!({"t": tool}));
        contract["agent_roles"] = json!({"guard": {"instructions": "guard"}});
        contract["approval_requirements"] = json!([{"before": before, "policy": "guard"}]);
        let stubs = json!({"guard": says(json!({"decision": "allow"}))});
        let envelope = place.run(&contract, json!({"id": 7, "dry_run": true}), stubs.clone()).await;
        expect(&envelope, json!({"errors.0.code": "ARGUMENTS_INVALID"}));
        assert!(envelope["errors"][0]["message"].as_str().unwrap().contains("arguments.dry_run"));
        expect(&place.run(&contract, json!({"id": before}), stubs).await, json!({"status": "success"}));
    }
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn a_reply_that_is_not_text_fails_its_step_and_leaves_a_write_in_doubt() {
    let (mut place, server) = setting().await;
    server.script([Reply::raw(200, b"caf\xe9")]);
    place.write("tool.sh", r"printf 'caf\351'").write("quorate.toml", "allowed_commands = ['sh tool.sh']");
    let function = r#"
import sys
print('{"protocol": 1, "functions": ["f"]}', flush=True)
for _ in sys.stdin:
    sys.stdout.buffer.write(b'{"output": "caf\xe9"}\n')
    sys.stdout.flush()
"#;
    place.write("steps.py", function);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    for tool in
        [json!({"command": {"run": ["sh", "tool.sh"]}}), json!({"http": {"url": server.url}}), json!({"function": "f"})]
    {
        let input = json!({"through": tool});
        expect(&call(&place, tool.clone(), input.clone()).await, json!({"errors.0.code": "OUTPUT_INVALID"}));
        let write = merged(tool, json!({"effect": "write"}));
        expect(&call(&place, write, input).await, json!({"errors.0.code": "EFFECT_UNKNOWN"}));
    }
}

#[tokio::test]
async fn a_write_is_sent_again_only_with_its_key_or_when_it_was_certainly_not_made() {
    let (place, server) = setting().await;
    for (is_keyed, first, wanted, requests) in [
        (true, 500, json!({"status": "success"}), 2),
        (false, 429, json!({"status": "success"}), 2),
        (false, 500, json!({"status": "escalated", "errors.0.code": "EFFECT_UNKNOWN"}), 1),
        (true, 402, json!({"errors.0.code": "TOOL_REFUSED"}), 1),
    ] {
        server.script([Reply::error(first), Reply::of(200, json!({}))]);
        expect(&call(&place, server.write_tool("pay", is_keyed), json!({"sum": 5})).await, wanted);
        assert_eq!((server.requests().len(), server.keys("/pay").len()), (requests, usize::from(is_keyed)));
    }
}

#[tokio::test]
async fn a_command_runs_only_if_it_is_allowed_and_sees_only_what_it_is_given() {
    let (place, _) = setting().await;
    place.write("tool.sh", r#"read -r it; [ "$it" != 0 ] || exit 65; echo "[$it, \"$PAY_KEY\", \"$OPENAI_API_KEY$QUORATE_MODEL\", ${#IDEMPOTENCY_KEY}]""#);
    let tool = json!({"command": {"run": ["sh", "tool.sh"], "env": ["PAY_KEY"]}, "idempotent": true});
    expect(&call(&place, tool.clone(), json!({})).await, json!({"errors.0.code": "TOOL_NOT_CONFIGURED"}));
    place.write("quorate.toml", "allowed_commands = [\"sh tool.sh\"]");
    expect(&call(&place, tool.clone(), json!("$(id); x")).await, json!({"result": ["$(id); x", "[secret]", "", 36]}));
    expect(&call(&place, tool, json!(0)).await, json!({"errors.0.code": "TOOL_REFUSED"}));
}

#[tokio::test]
async fn an_mcp_server_of_the_official_sdk_is_a_tool_over_stdio_and_http() {
    let (place, model) = setting().await;
    let port = free_port();
    let script = repository().join("tests/tools/stock_server.py");
    let over_http = Process::start(place.program("python3").arg(&script).arg(port.to_string()));
    over_http.logs("Uvicorn running").await;
    let stdio = format!("command = [\"python3\", {script:?}]\nenv = [\"PAY_KEY\"]\ntools = [\"count\"]");
    place.write(
        "quorate.toml",
        format!("[mcp_servers.local]\n{stdio}\n[mcp_servers.remote]\nurl = \"http://127.0.0.1:{port}/mcp\""),
    );
    let tool = |server: &str, name: &str| json!({"mcp": {"server": server, "tool": name}, "effect": "read"});
    expect(
        &call(&place, tool("local", "count"), json!({"sku": "abc"})).await,
        json!({"result.left": 3, "result.sees": ["PAY_KEY"]}),
    );
    expect(
        &call(&place, tool("remote", "count"), json!({"sku": "none"})).await,
        json!({"errors.0.code": "TOOL_FAILED"}),
    );
    for (server, name) in [("local", "wipe"), ("unlisted", "count")] {
        expect(&call(&place, tool(server, name), json!({})).await, json!({"errors.0.code": "TOOL_NOT_CONFIGURED"}));
    }

    model.script([Reply::calling("stock", json!({"sku": "abcd"})), Reply::text(4)]);
    let contract = with_agent(json!({"stock": tool("remote", "count")}), json!({"tools": ["stock"]}));
    expect(&place.run(contract, json!({}), json!({})).await, json!({"result": 4}));
    let last = model.requests().remove(1).body;
    expect(
        &last,
        json!({"tools.0.function.description": "How many of an article are in stock.", "tools.0.function.parameters.required": ["sku"]}),
    );
    assert!(last["messages"][3]["content"].as_str().unwrap().contains("\"left\":4"));
}

#[tokio::test]
async fn an_agent_sees_only_its_own_tools_and_calls_them_within_bounds() {
    let (place, model) = setting().await;
    let shop = Provider::serve(&mut Place::new()).await;
    shop.script([Reply::of(200, json!({"paid": true}))]);
    let tools = json!({"pay": merged(shop.write_tool("pay", true), json!({"input_schema": {"sum": "number"}})), "other": shop.write_tool("other", true)});
    let contract = with_agent(tools, json!({"tools": ["pay"], "max_tool_calls": 3}));
    let [unknown, invalid, valid] = [("other", json!({})), ("pay", json!({"sum": "all"})), ("pay", json!({"sum": 5}))]
        .map(|(name, it)| Reply::calling(name, it));
    model.script([unknown.clone(), invalid, valid.clone(), Reply::text(1)]);
    expect(&place.run(&contract, json!({}), json!({})).await, json!({"result": 1, "usage.model_calls": 4}));
    let last = model.requests().remove(3).body;
    assert_eq!((last["tools"].as_array().unwrap().len(), shop.bodies()), (1, vec![json!({"sum": 5})]));
    for (place, shown) in [(3, "UNKNOWN_TOOL"), (5, "arguments.sum"), (7, "paid")] {
        assert!(last["messages"][place]["content"].as_str().unwrap().contains(shown), "{last}");
    }
    model.script([unknown]);
    expect(&place.run(&contract, json!({}), json!({})).await, json!({"errors.0.code": "TOOL_LIMIT_EXCEEDED"}));

    model.script([valid]);
    let gated = merged(
        contract,
        json!({"approval_requirements": [{"before": "pay", "when": "arguments.sum > 1", "decision": "block"}]}),
    );
    expect(&place.run(gated, json!({}), json!({})).await, json!({"status": "blocked", "usage.model_calls": 1}));
    assert_eq!(shop.requests().len(), 1);
}
