//! Versions, ranges, aliases and rollback.

use serde_json::{Value, json};

use crate::support::*;

/// Its one role's instructions are its version.
fn release(version: &str, more: Value) -> Value {
    let role = json!({"instructions": version, "output_schema": {"type": "object"}});
    let fields = json!({
        "name": "Quote", "domain": "sales", "purpose": "Prices an order.", "version": version,
        "trigger_type": "api-call", "trigger_source": "the shop", "input_contract": {"type": "object"}, "validation_rules": [],
        "agent_roles": {"a": role, "b": role}, "tool_dependencies": [], "side_effects": [], "approval_requirements": [],
        "output_contract": {"result_schema": {"type": "object"}}, "idempotency_strategy": {}, "error_policy": {},
        "observability_signals": ["execution_pattern"], "security_scope": [],
    });
    merged(merged(chain("quote", &["a", "b"]), fields), more)
}

async fn deploy(fleet: &Fleet, contract: Value, flags: &str) -> Ran {
    fleet.write("quote.yaml", contract).quorate(&format!("deploy quote.yaml {flags}")).await
}

#[tokio::test]
async fn a_release_is_whole_immutable_and_compatible() {
    let fleet = Fleet::new().await;
    deploy(&fleet, chain("quote", &["a"]), "").await.exits(2).says("INCOMPLETE_CONTRACT");
    deploy(&fleet, release("1.0.0", json!({})), "").await.exits(0).says("released");
    deploy(&fleet, release("1.0.0", json!({})), "").await.exits(0).says("unchanged");
    for flags in ["", "--draft"] {
        deploy(&fleet, release("1.0.0", json!({"purpose": "Other."})), flags).await.exits(2).says("VERSION_IMMUTABLE");
    }
    let notes = json!({"migration_notes": "Send a currency."});
    for change in [json!({"input_contract": {"currency": "string"}}), json!({"side_effects": ["shop.priced"]})] {
        deploy(&fleet, release("1.1.0", merged(change.clone(), notes.clone())), "")
            .await
            .exits(2)
            .says("INCOMPATIBLE_CHANGE");
        deploy(&fleet, release("2.0.0", change), "").await.exits(2).says("migration_notes");
    }
    deploy(&fleet, release("2.0.0", merged(json!({"input_contract": {"currency": "string"}}), notes)), "")
        .await
        .exits(0);
    deploy(&fleet, release("1.0.1", json!({})), "").await.exits(0).says("new runs still get 2.0.0");
    deploy(&fleet, release("3.0.0", json!({})), "--draft").await.exits(0).says("new runs still get 2.0.0");
}

#[tokio::test]
async fn ranges_aliases_and_rollback_choose_the_version_and_a_run_keeps_its_own() {
    let mut fleet = Fleet::new().await;
    fleet.write("stubs.json", json!({"*": says(json!({}))}));
    fleet.add(&["worker --stubs stubs.json", "gateway"]).await;
    deploy(&fleet, release("1.2.0", json!({})), "--alias stable").await.exits(0);
    let in_flight = fleet.trigger("quote", json!({})).await;
    let first_step = fleet.provider.next().await;
    for version in ["1.3.0", "1.10.0"] {
        deploy(&fleet, release(version, json!({})), "").await.exits(0);
    }
    fleet.provider.script([Reply::text("{}")]);
    first_step.say(json!({}));
    expect(&fleet.outcome(&in_flight).await, json!({"source.version": "1.2.0", "stubbed": false}));
    assert_eq!(fleet.provider.roles(), ["1.2.0"]);

    let version = async |flags: &str| {
        fleet.quorate(&format!("trigger quote --wait --json {flags}")).await.value()["source"]["version"].take()
    };
    assert_eq!([version("").await, version("--version ^1.2").await], ["1.10.0", "1.10.0"]);
    assert_eq!([version("--version ~1.3").await, version("--version stable").await], ["1.3.0", "1.2.0"]);
    fleet.quorate("trigger quote --version ^2").await.exits(2).says("UNKNOWN_VERSION");
    expect(&fleet.quorate("rollback quote --json").await.exits(0).value(), json!({"current": "1.3.0"}));
    assert_eq!([version("").await, version("--version ^1.2").await], ["1.3.0", "1.3.0"]);
    fleet.quorate("rollback quote --to 1.10.0").await.exits(0);
    assert_eq!(version("").await, "1.10.0");

    let event = json!({"specversion": "1.0", "type": "t", "source": "s", "id": "1", "workflowversion": "stable"});
    fleet.publish("os.trigger.quote", &[], event).await;
    fleet.idle().await;
    expect(fleet.workflow_outcomes().await.last().unwrap(), json!({"source.version": "1.2.0"}));
}

#[tokio::test]
async fn deploys_made_at_once_are_all_kept() {
    let fleet = Fleet::new().await;
    let deploy = async |minor| {
        let file = format!("{minor}.yaml");
        fleet
            .write(&file, release(&format!("1.{minor}.0"), json!({})))
            .quorate(&format!("deploy {file}"))
            .await
            .exits(0);
    };
    futures::future::join_all((0..8).map(deploy)).await;
    let entry = fleet.quorate("workflows --json").await.value();
    assert_eq!((entry["versions"].as_array().unwrap().len(), &entry["current"]), (8, &json!("1.7.0")));
}
