//! What a fleet's worker lets tools have of its variables.

use serde_json::{Value, json};

use crate::support::*;

const STEPS: &str = r#"
import json, os, sys
print(json.dumps({"protocol": 1, "functions": ["look"]}), flush=True)
for _ in sys.stdin:
    print(json.dumps({"output": {name: os.environ.get(name) for name in ["FREE", "PAY", "DB", "CLOUD", "TZ"]}}), flush=True)
"#;

async fn call(fleet: &Fleet, tool: Value) -> Value {
    let tool = merged(json!({"effect": "read"}), tool);
    fleet.deploy(&with_tools(json!([calls("t")]), json!({"t": tool}))).await;
    fleet.outcome(&fleet.trigger("w", json!({})).await).await
}

fn sending(variable: &str, server: &Provider) -> Value {
    json!({"http": {"url": server.url, "headers": {"Authorization": format!("${{{variable}}}")}}})
}

#[tokio::test]
async fn tools_get_only_the_variables_that_are_listed_and_only_where_they_are_bound_to() {
    let mut fleet = Fleet::new().await;
    let bank = Provider::serve(&mut Place::new()).await;
    let other = Provider::serve(&mut Place::new()).await;
    for name in ["FREE", "PAY", "DB", "CLOUD"] {
        fleet.place.set(name, format!("value-of-{name}"));
    }
    fleet.place.set("TZ", "Europe/Paris");
    let host = bank.url.trim_start_matches("http://");
    fleet.place.set("QUORATE_SECRETS", format!("FREE,PAY@{host},DB@programs"));
    let local = "[mcp_servers.local]\ncommand = ['true']\nenv = ['CLOUD']";
    let remote = format!("[mcp_servers.remote]\nurl = '{}'\ntoken_env = 'PAY'", other.url);
    fleet.write("quorate.toml", format!("allowed_commands = ['printenv DB']\n{local}\n{remote}"));
    fleet.write("steps.py", STEPS);
    fleet.add(&["all --functions steps.py"]).await;
    bank.script([Reply::of(200, json!({}))]);
    other.script([Reply::of(200, json!({}))]);

    let command = |variable: &str| json!({"command": {"run": ["printenv", "DB"], "env": [variable]}});
    for tool in [
        sending("CLOUD", &other),
        sending("PAY", &other),
        sending("DB", &other),
        json!({"http": {"url": format!("{}/?key=${{CLOUD}}", other.url)}}),
        command("CLOUD"),
        command("PAY"),
        json!({"mcp": {"server": "local", "tool": "t"}}),
        json!({"mcp": {"server": "remote", "tool": "t"}}),
    ] {
        let envelope = call(&fleet, tool).await;
        expect(&envelope, json!({"errors.0.code": "TOOL_NOT_CONFIGURED"}));
        assert!(envelope["errors"][0]["message"].as_str().unwrap().contains("QUORATE_SECRETS"), "{envelope}");
    }
    for tool in [sending("FREE", &bank), sending("PAY", &bank), command("DB")] {
        expect(&call(&fleet, tool).await, json!({"status": "success"}));
    }
    assert_eq!(bank.requests()[1].headers["authorization"], "value-of-PAY");
    let seen = json!({"FREE": "[secret]", "PAY": null, "DB": "[secret]", "CLOUD": null, "TZ": "Europe/Paris"});
    expect(&call(&fleet, json!({"function": "look"})).await, json!({"result": seen}));

    bank.script([Reply::raw(307, "value-of-PA%59").with("location", &other.url)]);
    expect(&call(&fleet, sending("PAY", &bank)).await, json!({"errors.0.code": "TOOL_FAILED"}));
    assert!(other.requests().is_empty());
    fleet.idle().await;
    let subjects = &fleet.runtime.bus.subjects;
    let journals = subjects.partitions().map(|partition| subjects.partition(partition));
    for subject in journals.chain(["os.outcome.*", "os.dlq.>"].map(str::to_owned)) {
        for stored in fleet.runtime.bus.broker.scan(&subject).await.unwrap() {
            let plain = fleet.runtime.keys.unseal(stored.message.body).await.unwrap();
            assert!(!String::from_utf8_lossy(&plain).contains("value-of-"), "{subject}");
        }
    }
}

#[tokio::test]
async fn a_callback_is_checked_only_against_a_variable_that_the_gateway_lists() {
    let mut fleet = Fleet::new().await;
    let jobs = Provider::serve(&mut Place::new()).await;
    fleet.place.set("JOB_KEY", "shared");
    fleet.place.set("CLOUD", "shared");
    fleet.place.set("QUORATE_SECRETS", "JOB_KEY");
    let http = fleet.open_api("").await;
    for (variable, status) in [("CLOUD", 503), ("JOB_KEY", 200)] {
        let step = merged(calls("t"), json!({"callback": {"timeout_ms": 3_600_000, "secret_env": variable}}));
        fleet.deploy(&with_tools(json!([step]), json!({"t": jobs.write_tool("job", true)}))).await;
        fleet.trigger("w", json!({})).await;
        let submission = jobs.next().await;
        let id = submission.request.body["callback"]["id"].as_str().unwrap().to_owned();
        submission.answer(Reply::of(200, json!({})));
        let signed = http.with("quorate-signature", sign("shared", format!("{id}.{{}}")));
        signed.post(&format!("/v1/callbacks/{id}"), "{}").await.is(status);
    }
}

#[tokio::test]
async fn a_list_that_cannot_be_honoured_stops_the_worker_from_starting() {
    for (listed, fault) in [("PAY=hunter2", "NAME@HOST"), ("OPENAI_API_KEY", "a model's key")] {
        let mut place = Place::new();
        place.set("QUORATE_NATS_URL", format!("nats://127.0.0.1:{}", free_port()));
        place.set("QUORATE_SECRETS", listed);
        assert!(!place.quorate("serve worker").await.exits(2).says(fault).err.contains("hunter2"));
    }
}
