//! Writes, approvals, callbacks, budgets and the audit, with processes that die.

use hmac::{Hmac, Mac};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

async fn with_shop() -> (Fleet, Provider) {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    (fleet, Provider::serve(&mut Place::new()).await)
}

fn paid() -> Reply {
    Reply::of(200, json!({"id": "p1"}))
}

async fn waiting(fleet: &Fleet, kind: &str, count: usize) -> Vec<Value> {
    let list = async || fleet.quorate(&format!("{kind} list --json")).await.exits(0).values();
    until(kind, async || list().await.len() == count).await;
    list().await
}

fn id(wait: &Value) -> &str {
    wait["id"].as_str().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Killed {
    BeforeTheCall,
    DuringIt,
    BeforeTheCommit,
}

/// Returns the requests that the payment service got.
async fn pay_with_a_worker_killed(when: Killed, is_keyed: bool) -> Provider {
    let (mut fleet, shop) = with_shop().await;
    let tool = merged(shop.write_tool("pay", is_keyed), json!({"timeout_ms": 6000, "lock": "'account'"}));
    fleet.deploy(&with_tools(json!([calls("pay")]), json!({"pay": tool}))).await;
    // With the lock held by another, a worker has claimed the step but not yet made the call.
    let lock = format!("lock.{}", quorate_plan::digest("\"account\""));
    let hold = async |until_ms: u64| {
        fleet
            .runtime
            .state
            .update(&lock, |held: &mut Value| *held = json!({"by": "", "until_ms": until_ms}))
            .await
            .unwrap()
    };
    hold(if when == Killed::BeforeTheCall { u64::MAX } else { 0 }).await;
    let mut doomed = fleet.serve("worker").await;
    let run = fleet.trigger("w", json!({"sum": 5})).await;
    match when {
        Killed::BeforeTheCall => {
            until("the claim", async || fleet.show(&run).await["waiting_for"][0]["state"] == "running").await;
            doomed.end_with(Signal::KILL).await;
            hold(0).await;
        }
        Killed::DuringIt => {
            let _call = shop.next().await;
            doomed.end_with(Signal::KILL).await;
        }
        Killed::BeforeTheCommit => {
            let call = shop.next().await;
            doomed.freeze().await;
            call.answer(paid());
            doomed.end_with(Signal::KILL).await;
        }
    }
    shop.rule(|_| Some(paid()));
    fleet.add(&["worker"]).await;
    if !is_keyed && when != Killed::BeforeTheCall {
        expect(&waiting(&fleet, "effects", 1).await[0], json!({"input.tool": "pay", "input.arguments.sum": 5}));
        fleet
            .write("found.json", paid().body)
            .quorate(&format!("effects resolve {run} --done --output found.json --as ops"))
            .await
            .exits(0);
    }
    expect(&fleet.outcome(&run).await, json!({"status": "success", "result.id": "p1"}));
    shop
}

const MOMENTS: [Killed; 3] = [Killed::BeforeTheCall, Killed::DuringIt, Killed::BeforeTheCommit];

#[tokio::test]
async fn with_a_keyed_tool_every_request_bears_one_key_whenever_the_worker_is_killed() {
    let shops = futures::future::join_all(MOMENTS.map(|when| pay_with_a_worker_killed(when, true))).await;
    assert_eq!(
        shops.iter().map(|shop| (shop.requests().len(), shop.keys("/pay").len())).collect::<Vec<_>>(),
        [(1, 1), (2, 1), (2, 1)]
    );
}

#[tokio::test]
async fn with_an_unkeyed_tool_there_is_one_request_whenever_the_worker_is_killed() {
    let shops = futures::future::join_all(MOMENTS.map(|when| pay_with_a_worker_killed(when, false))).await;
    assert_eq!(shops.iter().map(|shop| shop.requests().len()).collect::<Vec<_>>(), [1, 1, 1]);
}

#[tokio::test]
async fn an_agent_that_is_killed_in_mid_loop_goes_on_from_its_recorded_turns() {
    let (mut fleet, shop) = with_shop().await;
    shop.script([Reply::error(500), paid()]);
    fleet.deploy(&with_agent(json!({"pay": shop.write_tool("pay", false)}), json!({"tools": ["pay"]}))).await;
    let mut doomed = fleet.serve("worker").await;
    let run = fleet.trigger("w", json!({})).await;
    fleet.provider.next().await.answer(Reply::calling("pay", json!({"sum": 5})));
    fleet
        .quorate(&format!("effects resolve {} --not-done --as ops", id(&waiting(&fleet, "effects", 1).await[0])))
        .await
        .exits(0);
    let interrupted = fleet.provider.next().await;
    doomed.end_with(Signal::KILL).await;
    fleet.add(&["worker"]).await;
    let resumed = fleet.provider.next().await;
    assert_eq!(resumed.request.body, interrupted.request.body);
    resumed.say(json!(1));
    expect(
        &fleet.outcome(&run).await,
        json!({"result": 1, "usage.model_calls": 3, "usage.calls_with_unknown_tokens": 1}),
    );
    assert_eq!(shop.requests().len(), 2);
}

#[tokio::test]
async fn an_approval_outlasts_every_service_and_is_decided_once_by_an_approver() {
    let (mut fleet, shop) = with_shop().await;
    shop.script([paid()]);
    let gate = |timeout_ms: u64| json!({"approval_requirements": [{"before": "pay", "approvers": ["finance", "sales"], "exclude_initiator": true, "timeout_ms": timeout_ms}]});
    let contract = with_tools(json!([calls("pay")]), json!({"pay": shop.write_tool("pay", true)}));
    fleet.deploy(&merged(contract.clone(), gate(3_600_000))).await;
    let mut before = fleet.serve("all").await;
    let mut events = fleet.events("OS_EVENTS").await;
    fleet.place.set("QUORATE_USER", "sales");
    let run = fleet.trigger("w", json!({"sum": 5})).await;
    let requested = events.next().await;
    expect(&requested, json!({"type": "os.approval.requested", "data.input.sum": 5, "data.excluded": "sales"}));
    fleet.idle().await;
    before.end_with(Signal::KILL).await;
    tokio::join!(fleet.nats.restart(), fleet.redis.restart());
    fleet.add(&["all"]).await;

    expect(&fleet.show(&run).await, json!({"waiting_for.0.state": "approval"}));
    let answer = async |words: &str| fleet.quorate(&format!("approvals {words} {}", id(&requested["data"]))).await;
    answer("approve").await.exits(1).says("started the run");
    answer("approve --as intern").await.exits(1).says("not among its approvers");
    answer("approve --as finance --digest 00").await.exits(1).says("DIGEST_MISMATCH");
    assert!(shop.requests().is_empty());
    answer(&format!(
        "approve --as finance --reason checked --digest {}",
        requested["data"]["digest"].as_str().unwrap()
    ))
    .await
    .exits(0);
    answer("reject --as finance").await.exits(1).says("was approved by finance");
    expect(
        &fleet.outcome(&run).await,
        json!({"result.id": "p1", "policy.decisions.1.by": "finance", "policy.decisions.1.reason": "checked"}),
    );

    fleet.deploy(&merged(contract, gate(50))).await;
    let late = fleet.quorate("trigger w --wait --json").await.exits(1).value();
    expect(&late, json!({"status": "timeout", "errors.0.code": "APPROVAL_TIMEOUT"}));
    let late = late["policy"]["decisions"][1]["approval_id"].as_str().unwrap();
    fleet.quorate(&format!("approvals approve {late} --as finance")).await.exits(1).says("deadline passed");
    assert_eq!((shop.requests().len(), waiting(&fleet, "approvals", 0).await.len()), (1, 0));
}

#[tokio::test]
async fn parallel_gates_and_loop_rounds_each_have_their_own_approval() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    fleet.provider.script([Reply::text(1)]);
    let both = json!({"execution_pattern": {"primary": "parallel", "tasks": [agent("a"), agent("b")]}});
    let rounds =
        json!({"primary": "iterative", "steps": [both], "max_iterations": 3, "convergence_condition": "false"});
    fleet
        .deploy(&merged(draft("w", rounds), json!({"approval_requirements": [{"before": "a"}, {"before": "b"}]})))
        .await;
    let run = fleet.trigger("w", json!({})).await;
    for approval in waiting(&fleet, "approvals", 2).await {
        fleet.quorate(&format!("approvals approve {} --as ops", id(&approval))).await.exits(0);
    }
    let second = waiting(&fleet, "approvals", 2).await;
    assert!(second.iter().all(|approval| id(approval).contains("@2")));
    fleet.quorate(&format!("approvals reject {} --as ops", id(&second[0]))).await.exits(0);
    expect(&fleet.outcome(&run).await, json!({"status": "escalated", "escalation.hitl_request_id": id(&second[0])}));
    fleet.quorate(&format!("approvals approve {} --as ops", id(&second[1]))).await.exits(1).says("NO_LONGER_WAITING");
    assert_eq!(fleet.provider.requests().len(), 2);
}

#[tokio::test]
async fn a_replay_keeps_a_key_unless_the_write_was_undone_and_a_failed_undoing_is_a_letter() {
    let (mut fleet, shop) = with_shop().await;
    fleet.add(&["worker"]).await;
    let pay = merged(shop.write_tool("pay", true), json!({"compensation": {"tool": "refund"}}));
    let tools = json!({"pay": pay, "refund": shop.write_tool("refund", true), "ship": shop.write_tool("ship", true)});
    fleet.deploy(&with_tools(json!([calls("pay"), calls("ship")]), tools)).await;
    let failing = |paths: &'static [&str]| {
        shop.rule(|request| Some(if paths.contains(&&*request.path) { Reply::error(503) } else { paid() }))
    };
    failing(&["/ship", "/refund"]);
    expect(
        &fleet.quorate("trigger w --wait --json").await.value(),
        json!({"errors.0.code": "COMPENSATION_FAILED", "errors.1.code": "TOOL_FAILED"}),
    );
    expect(&fleet.letters().await[0], json!({"kind": "compensation"}));

    failing(&[]);
    expect(
        &fleet.quorate("dlq replay --all --wait --json").await.value(),
        json!({"status": "failure", "errors.0.code": "UNDONE"}),
    );
    assert_eq!(["/pay", "/refund"].map(|path| shop.keys(path).len()), [1, 1]);
    expect(&fleet.quorate("dlq replay --all --wait --json").await.value(), json!({"status": "success"}));
    assert_eq!(["/pay", "/refund", "/ship"].map(|path| shop.keys(path).len()), [2, 1, 1]);

    shop.rule(|request| (request.path != "/ship").then(paid));
    let run = fleet.trigger("w", json!({})).await;
    let _shipping = shop.next().await;
    fleet.quorate(&format!("runs cancel {run}")).await.exits(0);
    expect(&fleet.outcome(&run).await, json!({"status": "cancelled"}));
    assert_eq!(shop.bodies().pop(), Some(json!({"arguments": {}, "result": {"id": "p1"}})));
}

#[tokio::test]
async fn writes_on_one_key_take_turns_though_redis_is_flushed() {
    let (mut fleet, shop) = with_shop().await;
    fleet.add(&["worker", "worker"]).await;
    fleet
        .deploy(&with_tools(
            json!([calls("pay")]),
            json!({"pay": merged(shop.write_tool("pay", true), json!({"lock": "arguments.account"}))}),
        ))
        .await;
    fleet.trigger("w", json!({"account": 1})).await;
    let first = shop.next().await;
    fleet.ask_redis::<()>("FLUSHALL").await;
    fleet.trigger("w", json!({"account": 1})).await;
    let other = fleet.trigger("w", json!({"account": 2})).await;
    shop.next().await.answer(paid());
    fleet.outcome(&other).await;
    assert_eq!(shop.bodies(), [json!({"account": 1}), json!({"account": 2})]);
    first.answer(paid());
    assert_eq!(shop.next().await.request.body, json!({"account": 1}));
}

#[tokio::test]
async fn a_callback_is_signed_checked_and_kept_if_it_comes_early() {
    let (mut fleet, jobs) = with_shop().await;
    fleet.place.set("JOB_KEY", "shared");
    fleet.add(&[&format!("all --listen 127.0.0.1:{}", free_port())]).await;
    let contract = |timeout_ms: u64| {
        let step = merged(
            calls("render"),
            json!({"callback": {"schema": {"pages": "integer"}, "timeout_ms": timeout_ms, "secret_env": "JOB_KEY"}}),
        );
        with_tools(json!([step]), json!({"render": jobs.write_tool("render", true)}))
    };
    let reply = async |callback: &Value, key: &str, body: Value| {
        let signed = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())
            .unwrap()
            .chain_update(format!("{}.{body}", id(callback)));
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .post(callback["url"].as_str().unwrap())
            .body(body.to_string());
        request
            .header("Quorate-Signature", format!("sha256={}", hex::encode(signed.finalize().into_bytes())))
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    fleet.deploy(&contract(3_600_000)).await;
    for is_early in [true, false] {
        let run = fleet.trigger("w", json!({})).await;
        let mut submission = Some(jobs.next().await);
        let callback = submission.as_ref().unwrap().request.body["callback"].clone();
        if let Some(call) = submission.take_if(|_| !is_early) {
            call.answer(paid());
            until("the wait", async || fleet.show(&run).await["waiting_for"][0]["state"] == "callback").await;
        }
        for (key, pages, status) in [
            ("wrong", json!(3), 401),
            ("shared", json!("3"), 422),
            ("shared", json!(3), 200),
            ("shared", json!(3), 200),
            ("shared", json!(4), 409),
        ] {
            assert_eq!(reply(&callback, key, json!({"pages": pages})).await, status);
        }
        submission.into_iter().for_each(|call| call.answer(paid()));
        expect(&fleet.outcome(&run).await, json!({"result": {"pages": 3}}));
    }
    fleet.deploy(&contract(50)).await;
    jobs.script([paid()]);
    expect(
        &fleet.quorate("trigger w --wait --json").await.value(),
        json!({"status": "timeout", "errors.0.code": "CALLBACK_TIMEOUT"}),
    );
    assert_eq!(reply(&jobs.bodies()[0]["callback"], "shared", json!({"pages": 3})).await, 409);
}

#[tokio::test]
async fn fifty_branches_under_one_budget_never_exceed_it() {
    let mut fleet = Fleet::new().await;
    fleet.write(
        "quorate.toml",
        "[models.default]\nmodel = \"openai-compatible/mock\"\ninput_price = 0\noutput_price = 1000",
    );
    fleet.add(&["worker --concurrency 25", "worker --concurrency 25", "coordinator"]).await;
    let mut costly = Reply::text(1);
    costly.body["usage"] = json!({"prompt_tokens": 10, "completion_tokens": 1000});
    let pattern = json!({"primary": "parallel", "tasks": vec![agent("a"); 50]});
    let under = |budget: Value| {
        merged(
            draft("w", pattern.clone()),
            json!({"agent_roles": {"a": {"max_output_tokens": 1000}}, "budget": budget}),
        )
    };
    for (budget, calls) in
        [(json!({"tokens": 20_500}), 20), (json!({"cost": 7.5}), 7), (json!({"invocations": 33}), 33)]
    {
        fleet.provider.script([costly.clone()]);
        fleet.deploy(&under(budget)).await;
        let wanted = json!({"status": "partial", "errors.0.code": "BUDGET_EXHAUSTED", "usage.model_calls": calls});
        expect(&fleet.quorate("trigger w --wait --json").await.value(), wanted);
        assert_eq!(fleet.provider.requests().len(), calls);
    }

    fleet.provider.script([costly]);
    fleet.deploy(&under(json!({"invocations": 20, "on_exhausted": "escalate"}))).await;
    let run = fleet.trigger("w", json!({})).await;
    for (open, calls) in [(30, 20), (10, 40)] {
        fleet.idle().await;
        let approvals = waiting(&fleet, "approvals", open).await;
        assert_eq!(fleet.provider.requests().len(), calls);
        fleet.quorate(&format!("approvals approve {} --as ops", id(&approvals[0]))).await.exits(0);
    }
    expect(&fleet.outcome(&run).await, json!({"status": "success", "usage.model_calls": 50}));
}

#[tokio::test]
async fn the_audit_on_sqlite() {
    let fleet = Fleet::new().await;
    let url = format!("sqlite:{}", fleet.path("audit.sqlite").display());
    audits(fleet, &url).await;
}

#[tokio::test]
async fn the_audit_on_postgresql() {
    let (fleet, database) = tokio::join!(Fleet::new(), Postgres::start());
    audits(fleet, &database.url()).await;
}

async fn audits(mut fleet: Fleet, url: &str) {
    let shop = Provider::serve(&mut Place::new()).await;
    shop.script([paid()]);
    fleet.provider.script([Reply::calling("pay", json!({"sum": 5})), Reply::text(json!({"reply": "done"}))]);
    fleet.add(&[&format!("all --database-url {url}")]).await;
    let more = json!({
        "approval_requirements": [{"before": "pay"}],
        "observability_signals": ["execution_pattern", "model_calls", "reply"],
        "output_contract": {"emitted_events": ["response_finalized"], "review_sample_rate": 1},
    });
    fleet
        .deploy(&merged(with_agent(json!({"pay": shop.write_tool("pay", true)}), json!({"tools": ["pay"]})), more))
        .await;
    let run = fleet.trigger("w", json!({})).await;
    let mut events = fleet.events("OS_EVENTS").await;
    expect(&events.next().await, json!({"data.input": {"tool": "pay", "arguments": {"sum": 5}}}));
    fleet.quorate(&format!("approvals approve {run} --as ops")).await.exits(0);
    for kind in ["os.approval.decided", "response_finalized", "os.response.sampled_for_review"] {
        expect(&events.next().await, json!({"type": kind}));
    }
    fleet.quorate("runs list").await.exits(0);

    sqlx::any::install_default_drivers();
    let database = sqlx::AnyPool::connect(url).await.unwrap();
    for (table, column, wanted) in [
        ("agent_invocations", "agent_id", vec!["a"]),
        ("agent_tool_call_records", "arguments", vec![r#"{"sum":5}"#]),
        ("agent_tool_call_results", "output", vec![r#"{"id":"p1"}"#]),
        ("agent_invocation_outcomes", "status", vec!["success"]),
        ("workflow_outcomes", "signals", vec![r#"{"execution_pattern":"sequential","model_calls":2,"reply":"done"}"#]),
        ("policy_decisions", "decided_by", vec!["a rule", "ops"]),
    ] {
        for change in [format!("UPDATE {table} SET tenant_id = 'x'"), format!("DELETE FROM {table}")] {
            assert!(
                sqlx::query(sqlx::AssertSqlSafe(change))
                    .execute(&database)
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("append-only")
            );
        }
        let rows = sqlx::query_scalar::<_, String>(sqlx::AssertSqlSafe(format!(
            "SELECT {column} FROM {table} WHERE tenant_id = 'os' ORDER BY 1"
        )));
        assert_eq!(rows.fetch_all(&database).await.unwrap(), wanted);
    }
}

#[tokio::test]
async fn a_partial_run_emits_only_the_events_that_accept_that() {
    let fleet = Fleet::with(&["worker", "coordinator"]).await;
    let events = json!(["refund.approved", {"subject": "refund.reviewed", "accept_partial": true}]);
    let checks = draft("w", json!({"primary": "parallel", "tasks": [agent("policy"), agent("fraud")]}));
    fleet.deploy(&merged(checks, json!({"output_contract": {"emitted_events": events}}))).await;
    for (fraud, status, sent) in [(Reply::error(400), "partial", [0, 1]), (Reply::text(1), "success", [1, 2])] {
        fleet
            .provider
            .rule(move |request| Some(if request.role() == "fraud" { fraud.clone() } else { Reply::text(1) }));
        expect(&fleet.outcome(&fleet.trigger("w", json!({})).await).await, json!({"status": status}));
        for (subject, count) in ["os.event.refund.approved", "os.event.refund.reviewed"].into_iter().zip(sent) {
            assert_eq!(fleet.runtime.bus.broker.scan(subject).await.unwrap().len(), count, "{subject}");
        }
    }
}

#[tokio::test]
async fn an_agent_that_is_halted_with_no_worker_still_has_its_outcome_event() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    fleet.add(&["ledger"]).await;
    fleet.deploy(&chain("cancelled", &["a"])).await;
    fleet.deploy(&draft("late", pattern("sequential", json!([agent_with("a", json!({"timeout_ms": 50}))])))).await;
    let mut events = fleet.events("OS_OUTCOMES").await;
    for (workflow, status) in [("cancelled", "cancelled"), ("late", "timeout")] {
        let run = fleet.trigger(workflow, json!({})).await;
        if status == "cancelled" {
            fleet.quorate(&format!("runs cancel {run}")).await.exits(0);
        }
        for source in ["agent", "workflow"] {
            expect(&events.next().await["data"], json!({"run_id": run, "source.type": source, "status": status}));
        }
    }
}

#[tokio::test]
async fn whoever_started_a_high_impact_run_may_not_approve_it_or_its_child_unless_the_gate_says_so() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.provider.rule(|_| Some(Reply::text("done")));
    let gated = |id: &str, gate: Value| {
        merged(chain(id, &["a"]), json!({"approval_requirements": [merged(json!({"before": "a"}), gate)]}))
    };
    let high = json!({"impact": "high"});
    let passes = json!({"approval_requirements": [{"before": "plain", "when": "false"}]});
    let (clerk, _) = fleet.with_key(&http, "clerk --scope admin").await;
    let (manager, _) = fleet.with_key(&http, "manager --scope approve").await;
    for (contract, may_approve) in [
        (gated("plain", json!({})), true),
        (merged(gated("high", json!({})), high.clone()), false),
        (merged(gated("class", json!({})), json!({"workflow_class": "approval-gated"})), false),
        (merged(gated("lenient", json!({"exclude_initiator": false})), high.clone()), true),
        (merged(merged(parent("parent", json!([{"workflow_id": "plain"}])), passes), high), false),
    ] {
        fleet.deploy(&contract).await;
        let id = contract["workflow_id"].as_str().unwrap();
        let run = clerk.post(&format!("/v1/workflows/{id}/runs"), "").await.run(202);
        let open = async || clerk.get("/v1/approvals").await.is(200)["approvals"][0].clone();
        until("the approval", async || !open().await.is_null()).await;
        let approve = format!("/v1/approvals/{}/approve", open().await["id"].as_str().unwrap());
        if may_approve {
            clerk.post(&approve, "").await.is(200);
        } else {
            clerk.post(&approve, "").await.refuses(403, "NOT_AN_APPROVER");
            manager.post(&approve, "").await.is(200);
        }
        expect(&clerk.get(&format!("{run}/outcome?wait=true")).await.is(200), json!({"status": "success"}));
    }
}

#[tokio::test]
async fn a_high_impact_workflow_cannot_write_past_its_gates_through_its_descendants() {
    let (mut fleet, shop) = with_shop().await;
    let pays = with_tools(json!([calls("pay")]), json!({"pay": shop.write_tool("pay", true)}));
    let middle = parent("middle", json!([{"workflow_id": "w"}]));
    let top = |before: &str| {
        let children = json!([{"workflow_id": "middle"}, {"workflow_id": "other", "depends_on": ["middle"]}]);
        merged(parent("top", children), json!({"impact": "high", "approval_requirements": [{"before": before}]}))
    };
    let family = [pays, middle, chain("other", &["a"])];
    let beside = Place::new();
    for contract in &family {
        beside.write(&format!("{}.yaml", contract["workflow_id"].as_str().unwrap()), contract);
        fleet.deploy(contract).await;
    }
    beside.write("top.yaml", top("middle")).quorate("validate top.yaml").await.exits(0);
    let refused = beside.write("top.yaml", top("other")).quorate("validate top.yaml").await;
    refused.says("APPROVAL_REQUIRED").says("`pay` of `w`");

    let http = fleet.open_api("").await;
    http.post("/v1/workflows?draft=true", top("other")).await.is(200);
    let outcome = http.post("/v1/workflows/top/runs?wait=true", "").await;
    assert!(outcome.is(200)["errors"].to_string().contains("APPROVAL_REQUIRED"), "{}", outcome.text);
    let child = http.get(&format!("{}/steps/middle", outcome.run(200))).await.is(200)["child"].take();
    let rerun = fleet.quorate(&format!("runs rerun {} --from w --json", child.as_str().unwrap())).await;
    let rerun = fleet.outcome(rerun.exits(0).value()["run_id"].as_str().unwrap()).await;
    expect(&rerun, json!({"errors.0.code": "APPROVAL_REQUIRED"}));
    assert!(shop.requests().is_empty());
}
