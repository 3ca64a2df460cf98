//! Model tiers, the cache, and `tune`.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_cached_step_is_asked_again_only_for_other_input_words_or_model() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.script([Reply::text(1)]);
    place.write(
        "quorate.toml",
        format!("[models.cheap]\nmodel = 'openai-compatible/small'\nbase_url = '{}'", provider.url),
    );
    let contract = |keys: Value| {
        draft("w", pattern("sequential", json!([agent_with("a", merged(json!({"cache_ms": 600_000}), keys))])))
    };
    let calls_after = async |keys: Value, n: u32, stubs: Value| {
        place.run(contract(keys), json!({"n": n}), stubs).await;
        provider.requests().len()
    };
    assert_eq!(calls_after(json!({}), 1, json!({"a": says(json!(9))})).await, 0);
    assert_eq!(calls_after(json!({}), 1, json!({})).await, 1);
    expect(&place.run(contract(json!({})), json!({"n": 1}), json!({})).await, json!({"result": 1}));
    assert_eq!(calls_after(json!({}), 2, json!({})).await, 2);
    assert_eq!(calls_after(json!({"prompt": "other"}), 1, json!({})).await, 3);
    assert_eq!(calls_after(json!({"cache_ms": 1}), 1, json!({})).await, 4);
    assert_eq!(calls_after(json!({"model": "cheap"}), 1, json!({})).await, 5);
    assert_eq!([&provider.bodies()[3]["model"], &provider.bodies()[4]["model"]], ["mock", "small"]);

    provider.script(["approve", "reject"].map(|vote| Reply::text(json!({"vote": vote}))));
    let verify =
        draft("w", json!({"primary": "verify", "voters": [{"agent_role": "a", "count": 3, "cache_ms": 600_000}]}));
    expect(
        &place.run(merged(verify, json!({"max_concurrency": 1})), json!({}), json!({})).await,
        json!({"result.verified": false}),
    );

    let pay = json!({"pay": provider.write_tool("pay", true)});
    assert_eq!(errors_in(with_tools(json!([merged(calls("pay"), json!({"cache_ms": 1}))]), pay)), ["INVALID_VALUE"]);
}

const TUNED: &str = "workflow_id: w
agent_roles:
  a:
    instructions: vague  # to be improved
  judge: {instructions: judge}
execution_pattern:
  primary: sequential
  steps:
    - {step_type: agent-driven, agent_role: a}
    - {step_type: agent-driven, agent_role: judge, anchor: true}
";

#[tokio::test]
async fn tune_proposes_the_best_variant_and_leaves_anchors_alone() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.rule(|request| {
        Some(Reply::text(match request.role() {
            "judge" => request.input(),
            "exact" => request.input()["n"].clone(),
            "lucky" => json!(1),
            _ => json!(0),
        }))
    });
    // Were these stubs used, every variant would pass.
    let case = |n: u32| json!({"name": n.to_string(), "input": {"n": n}, "stubs": {"*": says(n.into())}, "expect": {"result": n}});
    place.write("w.yaml", TUNED).write("w.cases.yaml", (1..=20).map(case).collect::<Value>());
    let tune = async |variants: Value| place.write("v.yaml", variants).quorate("tune w.yaml --variants v.yaml").await;
    let ran =
        tune(json!({"a": [{"instructions": "lucky"}, {"instructions": "exact"}, {"instructions": "worse"}]})).await;
    ran.exits(0).says("as it is: 0 of 10").says("variant 1: 1 of 10").says("variant 2: 10 of 10");
    let changed: Vec<&str> = ran.out.lines().skip(2).filter(|line| line.starts_with(['+', '-'])).collect();
    assert_eq!(
        changed,
        ["-    instructions: vague  # to be improved", "+    instructions: \"exact\" # to be improved"]
    );
    assert_eq!(std::fs::read_to_string(place.path("w.yaml")).unwrap(), TUNED);
    let lucky = tune(json!({"a": [{"instructions": "lucky"}]})).await;
    assert_eq!(lucky.exits(0).says("on the 10 cases kept aside, the best is inconclusive").out, "");
    tune(json!({"a": [{"instructions": "worse"}]})).await.exits(0).says("no variant does better");
    tune(json!({"judge": [{"instructions": "lenient"}]})).await.exits(2).says("the anchor `judge`");
    tune(json!({"a": [{"model": "other"}]})).await.exits(2).says("unknown field `model`");
    tune(json!({"a": [{"prompt": "{{ nothing }}"}]})).await.exits(2).says("UNKNOWN_NAME");
}

#[tokio::test]
async fn tune_makes_no_real_write() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    place.write(
        "w.yaml",
        with_tools(json!([agent("a"), calls("pay")]), json!({"pay": provider.write_tool("pay", true)})),
    );
    place
        .write("w.cases.yaml", json!([{"name": "c", "expect": {"status": "success"}}]))
        .write("v.yaml", "a: [{prompt: other}]");
    place.quorate("tune w.yaml --variants v.yaml").await.exits(2).says("`pay` would write");
    assert!(provider.requests().is_empty());
}
