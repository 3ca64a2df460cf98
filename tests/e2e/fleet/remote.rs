//! The operating commands through a gateway, by someone who cannot reach the broker, and the record of what they did.

use serde_json::{Value, json};

use crate::support::*;

async fn outsider(fleet: &Fleet, http: &Http, key: &str) -> Place {
    let mut place = Place::new();
    place.set("QUORATE_NATS_URL", "nats://127.0.0.1:1");
    place.set("QUORATE_URL", &http.url);
    place.set("QUORATE_API_KEY", fleet.quorate(&format!("keys create {key} --as founder")).await.exits(0).out.trim());
    place
}

#[tokio::test]
async fn every_operating_command_works_with_a_key_and_is_recorded_in_its_owners_name() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    let ops = outsider(&fleet, &http, "ops --scope admin --group finance").await;
    let run = async |command: &str| ops.quorate(&format!("{command} --json")).await.exits(0).values();
    let gate = json!({"approval_requirements": [{"before": "b", "when": "input.n > 1", "approvers": ["finance"]}]});
    ops.write("w.yaml", merged(chain("w", &["a", "b"]), gate));
    expect(&run("deploy --draft w.yaml").await[0], json!({"workflow_id": "w", "changed": true}));
    expect(&run("pause --all").await[0], json!({"paused": true}));
    expect(&run("resume w").await[0], json!({"paused": false}));

    fleet.provider.script([Reply::error(400), Reply::text(1)]);
    let failed = ops.write("one.json", json!({"n": 0})).quorate("trigger w --input one.json --wait --json").await;
    let failed = failed.exits(1).value()["run_id"].as_str().unwrap().to_owned();
    expect(&run(&format!("runs show {failed}")).await[0], json!({"status": "failure", "initiator": "ops"}));
    expect(&run("dlq list").await[0], json!({"id": failed}));
    let replay = run("dlq replay --all --wait").await[0]["run_id"].as_str().unwrap().to_owned();
    expect(&run(&format!("runs rerun {replay} --from b --wait")).await[0], json!({"status": "success"}));
    expect(&run("watch --since 1h --status failure --source workflow --count 1").await[0], json!({"run_id": failed}));
    expect(&run(&format!("runs stream {replay}")).await[0], json!({"status": "success"}));

    ops.write("three.jsonl", "{\"n\": 2}\n{\"n\": 3}\n");
    let started = run("trigger w --input three.jsonl --key k").await;
    let again = run("trigger w --input three.jsonl --key k").await;
    assert!(started.iter().zip(&again).all(|(first, then)| first["run_id"] == then["run_id"] && then["new"] == false));
    let [approved, cancelled] = [0, 1].map(|index| started[index]["run_id"].as_str().unwrap());
    until("two approvals", async || run("approvals list").await.len() == 2).await;
    ops.quorate(&format!("approvals approve {approved} --as finance")).await.exits(2).says("its owner's name");
    ops.quorate(&format!("approvals approve {approved} --group finance")).await.exits(2).says("--group");
    expect(&run(&format!("approvals approve {approved}")).await[0], json!({"by": "ops"}));
    expect(&run(&format!("runs cancel {cancelled}")).await[0], json!({"status": "cancelled"}));
    assert!(fleet.outcome(cancelled).await["errors"].to_string().contains("cancelled by ops"));
    fleet.outcome(approved).await;

    assert_eq!(run("runs list --status success").await.len(), 3);
    expect(&run("usage --by workflow").await[0], json!({"workflow": "w"}));
    expect(&run("caps set --workflow w --per day 5").await[0], json!({"cap": 5.0}));
    expect(
        &run("settings set audit_retention 90days").await[0],
        json!({"audit_retention": "2months 29days 2h 52m 48s"}),
    );
    ops.write("policy.md", "Refunds take a week.").quorate("knowledge add policy policy.md").await.exits(0);
    assert_eq!(run("knowledge search policy refund").await.len(), 1);
    run("memory forget someone@example.com").await;
    let key = run("keys create intern --scope read").await.remove(0);
    run(&format!("keys revoke {}", key["id"].as_str().unwrap())).await;

    let actions = run("actions --by ops").await;
    let done: Vec<&str> = actions.iter().rev().map(|it| it["action"].as_str().unwrap()).collect();
    let expected =
        "deploy pause resume replay rerun cancel set-cap set-setting add-knowledge forget create-key revoke-key";
    assert_eq!(done.join(" "), expected);
    assert!(actions.iter().all(|it| it["key_id"].is_string()));
    let all = Value::from(actions).to_string();
    assert!(!all.contains(key["key"].as_str().unwrap()) && !all.contains("someone@"));
    expect(&run("actions --by founder").await[0], json!({"action": "create-key", "key_id": null}));
    expect(&run(&format!("actions --target {cancelled} --action cancel --limit 1")).await[0], json!({"by": "ops"}));
}

#[tokio::test]
async fn a_key_does_only_what_its_scopes_allow_and_each_failure_names_its_cause() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.deploy(&chain("w", &["a"])).await;
    let mut reader = outsider(&fleet, &http, "reader --scope read").await;
    reader.write("w.yaml", chain("w", &["a"])).write("policy.md", "Refunds take a week.");
    reader.quorate("workflows").await.exits(0);
    for command in [
        "deploy --draft w.yaml",
        "pause --all",
        "trigger w",
        "keys create me --scope admin",
        "keys list",
        "actions",
        "erase --label a=b",
        "settings set lease 1s",
        "caps set --workflow w --per day 1",
        "memory forget a",
        "knowledge add policy policy.md",
    ] {
        reader.quorate(command).await.exits(2).says("FORBIDDEN");
    }
    let bound = outsider(&fleet, &http, "shop --scope read --tenant acme").await;
    for command in ["caps", "settings", "knowledge list"] {
        bound.quorate(command).await.exits(2).says("bound to no tenant");
    }

    reader.quorate(&format!("backup copy --url {}", http.url)).await.exits(2).says("takes no --url");
    reader.quorate("workflows --url nats://127.0.0.1:4222").await.exits(2).says("a gateway's address");
    reader.quorate("workflows --url http://name:hidden@127.0.0.1:1").await.exits(1).says("cannot be reached");
    fleet.provider.script([Reply::text(1)]);
    reader.quorate(&format!("workflows --url {}", fleet.provider.url)).await.exits(1).says("not a Quorate gateway");
    reader.set("QUORATE_API_KEY", "qk_wrong");
    reader.quorate("workflows").await.exits(1).says("QUORATE_API_KEY");
}
