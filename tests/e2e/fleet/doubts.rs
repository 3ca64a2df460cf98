//! Writes in doubt, and replays of runs that wrote.

use serde_json::{Value, json};

use crate::support::*;

async fn with_shop() -> (Fleet, Provider) {
    (Fleet::new().await, Provider::serve(&mut Place::new()).await)
}

fn paid() -> Reply {
    Reply::of(200, json!({"id": "p1"}))
}

#[tokio::test]
async fn a_write_in_doubt_is_settled_only_by_whoever_may_approve_it() {
    let (mut fleet, shop) = with_shop().await;
    let http = fleet.open_api("").await;
    let (intern, _) = fleet.with_key(&http, "intern --scope approve").await;
    fleet.place.set("QUORATE_USER", "sales");
    let gate = json!([{"before": "pay", "approvers": ["finance", "sales"], "exclude_initiator": true}]);
    for (of_tool, refused, allowed) in
        [(json!({}), "sales", "finance"), (json!({"approvers": ["treasury"]}), "finance", "treasury")]
    {
        shop.script([Reply::error(500), paid()]);
        let tools = json!({"pay": merged(shop.write_tool("pay", false), of_tool)});
        fleet.deploy(&merged(with_tools(json!([calls("pay")]), tools), json!({"approval_requirements": gate}))).await;
        let run = fleet.trigger("w", json!({})).await;
        fleet.the_one("approvals").await;
        fleet.quorate(&format!("approvals approve {run} --as finance")).await.exits(0);

        let doubt = fleet.the_one("effects").await;
        let route = format!("/v1/effects/{}/not-done", doubt["id"].as_str().unwrap());
        intern.post(&route, "{}").await.refuses(403, "NOT_AN_APPROVER");
        let resolve = async |name| fleet.quorate(&format!("effects resolve {run} --not-done --as {name}")).await;
        resolve(refused).await.exits(1).says("NOT_AN_APPROVER");
        assert_eq!(shop.requests().len(), 1);
        resolve(allowed).await.exits(0);
        expect(&fleet.outcome(&run).await, json!({"result.id": "p1"}));
    }
}

#[tokio::test]
async fn a_reply_that_breaks_the_tools_schema_is_refused_and_the_question_stays_open() {
    let (mut fleet, shop) = with_shop().await;
    fleet.add(&["worker"]).await;
    shop.script([Reply::error(500)]);
    let pay = merged(shop.write_tool("pay", false), json!({"output_schema": {"id": "string"}}));
    fleet.deploy(&with_tools(json!([calls("pay")]), json!({"pay": pay}))).await;
    let run = fleet.trigger("w", json!({})).await;
    fleet.the_one("effects").await;

    fleet.write("bad.json", json!({"id": 1})).write("good.json", paid().body);
    let resolve = async |output| fleet.quorate(&format!("effects resolve {run} --done --as ops {output}")).await;
    resolve("").await.exits(1).says("REPLY_INVALID");
    resolve("--output bad.json").await.exits(1).says("reply.id");
    resolve("--output good.json").await.exits(0);
    expect(&fleet.outcome(&run).await, json!({"status": "success", "result.id": "p1"}));
    assert_eq!(shop.requests().len(), 1);
}

#[tokio::test]
async fn a_replay_finds_its_writes_wherever_they_have_moved_and_as_often_as_they_were_made() {
    let (mut fleet, shop) = with_shop().await;
    fleet.add(&["worker", "coordinator"]).await;
    let contract = |step_id: &str| {
        let step = merged(calls("pay"), json!({"step_id": step_id}));
        let map = json!({"primary": "map", "for_each": "input.to", "max_concurrency": 3, "on_partial_failure": "abort", "steps": [step]});
        with_tools(json!([{"execution_pattern": map}]), json!({"pay": shop.write_tool("pay", false)}))
    };
    for (step_id, input, wanted) in [
        ("send", json!(["A", "C"]), json!([])),
        ("renamed", json!(["A", "B", "C"]), json!(["B"])),
        ("send", json!(["C", "D", "A", "C"]), json!(["C", "D"])),
    ] {
        fleet.deploy(&contract("send")).await;
        shop.script([]);
        shop.rule(|request| (request.body != "B").then(paid));
        let run = fleet.trigger("w", json!({"to": ["A", "B", "C"]})).await;
        let refused = shop.next().await;
        let records = fleet.journal_subject(&run, "*");
        until("A and C to be paid", async || {
            let subjects = fleet.runtime.bus.broker.subjects(&records).await.unwrap();
            subjects.iter().filter(|subject| subject.contains(".verdict:")).count() == 2
        })
        .await;
        refused.answer(Reply::error(402));
        expect(&fleet.outcome(&run).await, json!({"status": "failure"}));

        fleet.deploy(&contract(step_id)).await;
        shop.script([paid()]);
        fleet
            .write("fixed.json", json!({"to": input}))
            .quorate(&format!("dlq replay {run} --input fixed.json --wait"))
            .await
            .exits(0);
        let mut sent = shop.bodies();
        sent.sort_by_key(Value::to_string);
        assert_eq!(json!(sent), wanted, "{step_id} with {input}");
    }
}

#[tokio::test]
async fn a_job_that_timed_out_is_in_doubt_for_a_replay_and_its_late_reply_settles_that() {
    let (mut fleet, jobs) = with_shop().await;
    fleet.place.set("JOB_KEY", "shared");
    let http = fleet.open_api("").await;
    let callback = json!({"callback": {"schema": {"pages": "integer"}, "timeout_ms": 50, "secret_env": "JOB_KEY"}});
    let tools = json!({"render": jobs.write_tool("render", false)});
    fleet.deploy(&with_tools(json!([merged(calls("render"), callback)]), tools)).await;
    let reply = async || {
        let job = jobs.bodies()[0]["callback"]["id"].as_str().unwrap().to_owned();
        let body = json!({"pages": 3});
        let signed = http.with("Quorate-Signature", sign("shared", format!("{job}.{body}")));
        signed.post(&format!("/v1/callbacks/{job}"), body).await.status
    };
    for moment in ["before the replay", "during it", "never"] {
        jobs.script([paid()]);
        let run = fleet.trigger("w", json!({})).await;
        expect(&fleet.outcome(&run).await, json!({"errors.0.code": "CALLBACK_TIMEOUT"}));
        if moment == "before the replay" {
            assert_eq!(reply().await, 409);
        }
        fleet.quorate(&format!("dlq replay {run}")).await.exits(0);
        let replay =
            fleet.runtime.replays.replay_of(&quorate_wire::RunId::parse(&run).unwrap()).await.unwrap().unwrap().value;
        if moment != "before the replay" {
            expect(&fleet.the_one("effects").await, json!({"run_id": replay, "input.tool": "render"}));
        }
        if moment == "during it" {
            assert_eq!(reply().await, 200);
        }
        if moment == "never" {
            fleet.quorate(&format!("effects resolve {replay} --not-done --as ops")).await.exits(0);
            expect(&fleet.outcome(&replay).await, json!({"errors.0.code": "CALLBACK_TIMEOUT"}));
            assert_eq!(jobs.requests().len(), 2);
        } else {
            expect(&fleet.outcome(&replay).await, json!({"result": {"pages": 3}}));
            assert_eq!(jobs.requests().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_worker_with_a_stub_for_a_write_does_not_make_it_for_a_release() {
    let (mut fleet, shop) = with_shop().await;
    shop.script([paid()]);
    fleet.write("stubs.json", json!({"pay": says(json!({}))}));
    fleet.add(&["worker --stubs stubs.json"]).await;
    let contract = with_tools(json!([calls("pay")]), json!({"pay": shop.write_tool("pay", true)}));
    let source = quorate_formats::Source::new("w.yaml", contract.to_string());
    let plan = quorate_formats::read_contract(&source, quorate_formats::Strictness::Draft).plan.unwrap();
    fleet.runtime.registry.deploy(&plan, true, &[], None).await.unwrap().unwrap();
    let run = fleet.trigger("w", json!({})).await;
    expect(&fleet.outcome(&run).await, json!({"errors.0.code": "STUB_ON_RELEASE"}));
    assert!(shop.requests().is_empty());
}

#[tokio::test]
async fn a_job_that_is_sent_again_under_its_key_may_reply_to_either_address() {
    let (mut fleet, jobs) = with_shop().await;
    fleet.place.set("JOB_KEY", "shared");
    let http = fleet.open_api("").await;
    let step =
        json!({"callback": {"timeout_ms": 600_000, "secret_env": "JOB_KEY"}, "retry_policy": {"max_attempts": 1}});
    let tools = json!({"render": jobs.write_tool("render", true)});
    fleet.deploy(&with_tools(json!([merged(calls("render"), step)]), tools)).await;
    for submission in [0, 1] {
        jobs.script([Reply::error(500), paid()]);
        let run = fleet.trigger("w", json!({})).await;
        expect(&fleet.outcome(&run).await, json!({"status": "failure"}));
        fleet.quorate(&format!("dlq replay {run}")).await.exits(0);
        let replay = fleet.the_one("effects").await["run_id"].as_str().unwrap().to_owned();
        let job = jobs.bodies()[submission]["callback"]["id"].as_str().unwrap().to_owned();
        let signed = http.with("Quorate-Signature", sign("shared", format!("{job}.7")));
        assert_eq!(signed.post(&format!("/v1/callbacks/{job}"), 7).await.status, 200);
        expect(&fleet.outcome(&replay).await, json!({"result": 7}));
    }
}

#[tokio::test]
async fn a_write_of_a_keyed_child_stands_once_another_run_has_taken_its_result() {
    let (mut fleet, shop) = with_shop().await;
    let model = Provider::serve(&mut fleet.place).await;
    fleet.add(&["worker", "coordinator"]).await;
    shop.script([paid()]);
    let pay = merged(shop.write_tool("pay", true), json!({"compensation": {"tool": "refund"}}));
    let child = with_tools(json!([calls("pay")]), json!({"pay": pay, "refund": shop.write_tool("refund", true)}));
    fleet.deploy(&merged(child, json!({"idempotency_strategy": {"key": "input.n"}}))).await;
    let other = parent("other", json!([{"workflow_id": "w"}]));
    let steps = json!([{"execution_pattern": other["execution_pattern"]}, agent("a")]);
    fleet.deploy(&other).await;
    fleet.deploy(&draft("one", pattern("sequential", steps))).await;

    let one = fleet.trigger("one", json!({"n": 1})).await;
    let last_step = model.next().await;
    let taker = fleet.trigger("other", json!({"n": 1})).await;
    expect(&fleet.outcome(&taker).await, json!({"status": "success"}));
    last_step.answer(Reply::error(400));
    expect(&fleet.outcome(&one).await, json!({"status": "failure", "errors.0.code": "COMPENSATION_FAILED"}));
    assert_eq!(shop.requests().len(), 1);
}
