//! Labels, tenants and priority.

use serde_json::{Value, json};

use crate::embedded::memory::{heard, remembering};
use crate::support::*;

fn by_tenant(contract: Value) -> Value {
    merged(contract, json!({"labels": {"tenant": "input.shop", "subject": "input.customer"}}))
}

impl Fleet {
    async fn start_with(&self, workflow_id: &str, input: Value, flags: &str) -> Ran {
        self.write("input.json", input).quorate(&format!("trigger {workflow_id} --input input.json {flags}")).await
    }

    async fn ids_from(&self, command: &str, field: &str) -> Vec<String> {
        let found = self.quorate(&format!("{command} --json")).await.exits(0).values();
        found.iter().map(|it| it[field].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_label_that_cannot_work_is_refused() {
    let many: Value = (0..17).map(|number| (format!("l{number}"), json!(1))).collect();
    for more in [
        json!({"labels": {"a b": "input.a"}}),
        json!({"labels": {"a": ["input.a"]}}),
        json!({"labels": {"a": "previous.a"}}),
        json!({"labels": many}),
        json!({"priority": "soon"}),
    ] {
        assert_eq!(errors_in(merged(chain("w", &["a"]), more.clone())).len(), 1, "{more}");
    }
}

#[tokio::test]
async fn labels_pass_to_children_and_replays_and_find_runs_letters_approvals_and_outcomes() {
    let mut fleet = Fleet::new().await;
    fleet.add(&["all --listen 127.0.0.1:0"]).await;
    let gate = json!({"approval_requirements": [{"before": "a", "when": "exists(input.asks)"}]});
    fleet
        .deploy(&merged(
            merged(chain("child", &["a"]), gate),
            json!({"labels": {"tenant": "'other'", "part": "'inner'"}}),
        ))
        .await;
    fleet.deploy(&by_tenant(parent("w", json!([{"workflow_id": "child"}])))).await;
    fleet.start_with("w", json!({"customer": 1}), "").await.exits(2).says("LABEL_INVALID");
    fleet.start_with("w", json!({"shop": "s", "customer": [1]}), "").await.exits(2).says("no plain value");

    fleet.provider.script([Reply::error(400), Reply::text(1)]);
    let failed =
        fleet.start_with("w", json!({"shop": "s", "customer": 7}), "--label part=outer --wait --json").await.value();
    let labels = json!({"part": "outer", "subject": "7", "tenant": "s"});
    expect(&failed, json!({"status": "failure", "labels": labels}));
    let asking = json!({"shop": "ignored", "asks": true});
    fleet.publish("os.trigger.w", &[("ce-labels", "tenant=t, subject=8")], asking).await;
    expect(&fleet.the_one("approvals").await, json!({"labels": {"part": "inner", "subject": "8", "tenant": "t"}}));
    assert_eq!(fleet.ids_from("approvals list --label tenant=s", "id").await.len(), 0);
    assert_eq!(fleet.ids_from("approvals list --label tenant=t", "id").await.len(), 1);

    assert_eq!(fleet.ids_from("runs list --label subject=7", "workflow_id").await, ["child", "w"]);
    assert_eq!(fleet.ids_from("runs list --label tenant=t --label part=inner", "workflow_id").await, ["child"]);
    assert_eq!(fleet.ids_from("dlq list --label tenant=t", "id").await.len(), 0);
    fleet.quorate("dlq replay --label tenant=s").await.exits(0);
    let watch = "watch --since 1h --label part=outer --status success --count 1 --json";
    expect(&fleet.quorate(watch).await.value(), json!({"workflow_id": "w", "labels": labels}));

    assert_eq!(fleet.ids_from("runs cancel --label tenant=t --dry-run", "status").await, ["open", "open"]);
    fleet.quorate("runs cancel").await.exits(2);
    fleet.quorate("runs cancel --label tenant=t").await.exits(0).says("2 runs cancelled");
    assert_eq!(fleet.listed("cancelled").await.len(), 2);
    assert_eq!(fleet.letters().await, [Value::Null; 0]);
}

#[tokio::test]
async fn each_tenant_has_its_own_keys_and_a_key_from_before_the_label_stays_taken() {
    let mut fleet = Fleet::new().await;
    fleet.add(&["gateway"]).await;
    let keyed = merged(chain("w", &["a"]), json!({"idempotency_strategy": {"key": "input.order"}}));
    fleet.deploy(&keyed).await;
    let old = fleet.trigger("w", json!({"order": 1, "shop": "s"})).await;
    fleet.deploy(&by_tenant(keyed)).await;
    assert_eq!(fleet.trigger("w", json!({"order": 1, "shop": "s"})).await, old);
    fleet.start_with("w", json!({"order": 1, "shop": "s", "more": 1}), "").await.says("IDEMPOTENCY_CONFLICT");

    let both = json!([{"order": 2, "shop": "s"}, {"order": 2, "shop": "t"}]);
    let first = fleet.start_with("w", both.clone(), "--json").await.exits(0).values();
    assert!(
        first[0]["new"] == true && first[1]["new"] == true && first[0]["run_id"] != first[1]["run_id"],
        "{first:?}"
    );
    let again = fleet.start_with("w", both, "--json").await.exits(0).values();
    expect(&again[1], json!({"new": false, "run_id": first[1]["run_id"]}));
    fleet.publish("os.trigger.w", &[], json!({"order": 2, "shop": "t", "more": 1})).await;
    until("the conflict's letter", async || fleet.letters().await.len() == 1).await;
    assert!(fleet.letters().await[0].to_string().contains(first[1]["run_id"].as_str().unwrap()));
}

#[tokio::test]
async fn each_tenant_has_its_own_memory_cache_and_knowledge() {
    let fleet = Fleet::with(&["worker", "ledger"]).await;
    fleet.provider.rule(|_| Some(Reply::text(1)));
    let run = async |workflow, shop: &str, text: &str| {
        let input = json!({"shop": shop, "text": text});
        fleet.start_with(workflow, input, "--wait --json").await.exits(0).value()
    };
    fleet.deploy(&by_tenant(remembering("recalls", json!({})))).await;
    for (shop, text, expected) in [("s", "1", vec!["1"]), ("t", "2", vec!["2"]), ("s", "3", vec!["1", "3"])] {
        run("recalls", shop, text).await;
        assert_eq!(heard(&fleet.provider), expected);
    }

    let step = agent_with("a", json!({"with": "input.text", "cache_ms": 60_000}));
    fleet.deploy(&by_tenant(draft("cached", json!({"primary": "sequential", "steps": [step]})))).await;
    for (shop, calls) in [("s", 1), ("t", 1), ("s", 0)] {
        expect(&run("cached", shop, "same").await, json!({"usage.model_calls": calls}));
    }

    let search = merged(calls("find"), json!({"with": {"query": "input.text"}}));
    let tools = json!({"find": {"knowledge": {"collection": "terms"}}});
    fleet.deploy(&by_tenant(merged(with_tools(json!([search]), tools), json!({"side_effects": []})))).await;
    fleet.write("all.md", "Refunds take a week.").quorate("knowledge add terms all.md").await.exits(0);
    fleet.write("own.md", "Refunds take a day.").quorate("knowledge add terms own.md --tenant s").await.exits(0);
    for (shop, source) in [("s", "own.md"), ("t", "all.md")] {
        let found = run("w", shop, "refunds").await["result"].take();
        assert!(found[0]["source"] == source && found[1].is_null(), "{found}");
    }
}

#[tokio::test]
async fn a_bound_key_sees_no_other_tenant_and_a_token_chooses_none() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    let gate = json!({"approval_requirements": [{"before": "a", "when": "exists(input.asks)"}]});
    fleet.deploy(&by_tenant(merged(chain("w", &["a"]), gate))).await;
    fleet
        .provider
        .rule(|request| Some(if request.input()["fails"] == true { Reply::error(400) } else { Reply::text(1) }));
    fleet.quorate("keys create ops --scope admin --tenant s").await.exits(2);
    let own = fleet.with_key(&http, "app --scope trigger,read,approve --tenant s").await.0;
    let other = fleet.with_key(&http, "app --scope trigger,read,approve --tenant t").await.0;
    let mut outcomes = own.events("/v1/events?source=workflow").await;

    let start = "/v1/workflows/w/runs";
    let waiting = other.with("idempotency-key", "k").post(start, json!({"asks": true})).await.run(202);
    let failed = other.post(&format!("{start}?wait=true"), json!({"fails": true})).await.is(200);
    let failed = failed["run_id"].as_str().unwrap();
    let approval = fleet.the_one("approvals").await["id"].as_str().unwrap().to_owned();
    until("the letter", async || fleet.letters().await.len() == 1).await;
    let claiming = format!("{start}?wait=true&label=tenant=t&label=kind=test");
    let outcome = own.with("idempotency-key", "k").post(&claiming, json!({"shop": "t"})).await.is(200);
    expect(&outcome, json!({"labels": {"kind": "test", "tenant": "s"}}));
    assert_eq!(outcomes.next().await.unwrap().0, "start");
    assert_eq!(outcomes.next().await.unwrap().2["run_id"], outcome["run_id"]);

    let paths = own.get("/openapi.json").await.is(200)["paths"].take();
    let of_a_run =
        paths.as_object().unwrap().iter().filter(|(path, it)| path.contains("{run_id}") && it["get"].is_object());
    let mut hidden: Vec<String> =
        of_a_run.map(|(path, _)| path.replace("{run_id}", failed).replace("{step}", "a")).collect();
    hidden.extend([format!("/v1/approvals/{approval}"), format!("/v1/dead-letters/{failed}")]);
    for path in hidden {
        own.get(&path).await.is(404);
        assert!(path.ends_with("conversation") || other.get(&path).await.status == 200, "{path}");
    }
    own.post(&format!("/v1/approvals/{approval}/approve"), "{}").await.is(404);
    own.post(&format!("{waiting}/approve/a"), json!({"approved": true})).await.is(404);
    for (path, field, of_own, of_other) in [
        ("runs", "runs", 1, 2),
        ("runs?label=kind=test", "runs", 1, 0),
        ("approvals", "approvals", 0, 1),
        ("dead-letters", "dead_letters", 0, 1),
        ("dead-letter-causes", "causes", 0, 1),
        ("usage?by=tenant", "rows", 1, 1),
    ] {
        for (key, count) in [(&own, of_own), (&other, of_other)] {
            assert_eq!(key.get(&format!("/v1/{path}")).await.is(200)[field].as_array().unwrap().len(), count, "{path}");
        }
    }
    for path in ["/v1/runs?label=tenant=t", "/v1/usage?label=tenant=t", "/v1/fleet", "/metrics"] {
        // A keyless gateway shows its metrics to its own machine.
        own.with("x-forwarded-for", "192.0.2.1").get(path).await.refuses(403, "FORBIDDEN");
    }
    other.post(&format!("/v1/approvals/{approval}/approve"), "{}").await.is(200);

    let key = quorate_gateway::keys::ApiKey { workflows: ["w".to_owned()].into(), ..Default::default() };
    let key = quorate_gateway::keys::ApiKey { scopes: [quorate_gateway::keys::Scope::Trigger].into(), ..key };
    let release = |entry: &mut quorate_runtime::RegistryEntry| {
        entry.versions.values_mut().for_each(|version| version.released = true);
        Ok(())
    };
    fleet.runtime.registry.amend("w", release).await.unwrap().unwrap();
    let token = quorate_gateway::keys::create(&fleet.runtime, key).await.unwrap().1;
    let unbound = http.with("authorization", format!("Bearer {token}"));
    unbound.post(start, json!({"shop": "t"})).await.refuses(403, "FORBIDDEN");
    let bound = fleet.with_key(&http, "page --workflow w --tenant s").await.0;
    for query in ["label=tenant=t", "priority=urgent"] {
        bound.post(&format!("{start}?{query}"), "{}").await.refuses(403, "FORBIDDEN");
    }
    let run = bound.post(start, json!({"shop": "t"})).await.is(202);
    expect(&fleet.outcome(run["run_id"].as_str().unwrap()).await, json!({"labels.tenant": "s"}));
}

/// Runs of another lane are started while the first of a backlog is at the model. Returns how many of the backlog came before the last.
async fn backlog_before_those_with(flags: &str, worker: &str, setting: Option<&str>) -> usize {
    const BACKLOG: usize = 300;
    // Twice as many as the turns that the tests want the backlog to get: a lane loses one when it looks for later steps
    // and finds none, and the order in which a worker's tasks start decides whether that falls among these.
    const LATE: usize = 6;
    let mut fleet = Fleet::new().await;
    if let Some(setting) = setting {
        fleet.quorate(&format!("settings set {setting}")).await.exits(0);
    }
    fleet.deploy(&chain("w", &["a"])).await;
    let rows: Value = (0..BACKLOG).map(|number| json!({"waiting": number})).collect();
    fleet.start_with("w", rows, "--label tenant=busy").await.exits(0);
    fleet.add(&[worker]).await;
    let mut call = fleet.provider.next().await;
    let late_rows: Value = (0..LATE).map(|number| json!({"late": number})).collect();
    fleet.start_with("w", late_rows, flags).await.exits(0);
    let consumers = async || fleet.stream("OS_FIRST_STEPS").await.consumer_count == 3;
    until("the worker to serve the new lane", consumers).await;
    let mut late_calls = 0;
    loop {
        call.say(json!(1));
        call = fleet.provider.next().await;
        let requests = fleet.provider.requests();
        late_calls += usize::from(requests.last().unwrap().input()["late"].is_number());
        if late_calls == LATE {
            return requests.len() - late_calls;
        }
    }
}

#[tokio::test]
async fn an_urgent_run_and_another_tenants_overtake_a_backlog_which_goes_on() {
    for flags in ["--label tenant=busy --priority urgent", "--label tenant=quiet"] {
        let before = backlog_before_those_with(flags, "worker --concurrency 1", None).await;
        assert!((3..30).contains(&before), "{flags}: {before}");
    }
}

#[tokio::test]
async fn an_urgent_run_overtakes_those_that_wait_at_a_models_limit() {
    let limit = Some("models.default.max_concurrency 1");
    let before = backlog_before_those_with("--priority urgent", "worker --concurrency 200", limit).await;
    assert!((3..60).contains(&before), "{before}");
}
