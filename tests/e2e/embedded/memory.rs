//! What agents remember, and who sees it.

use serde_json::{Value, json};

use crate::support::*;

async fn setting() -> (Place, Provider) {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    model.rule(|_| Some(Reply::text("noted")));
    (place, model)
}

/// What users said in the latest request of the role `a`.
pub fn heard(model: &Provider) -> Vec<String> {
    let request = model.requests().into_iter().rfind(|request| request.role() == "a").unwrap();
    let of_users = request.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "user");
    of_users.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

/// Its role `a` remembers, and a gate then blocks if the input says so.
pub fn remembering(id: &str, memory: Value) -> Value {
    let role = json!({"instructions": "a", "prompt": "{{ input.text }}", "memory": merged(json!({"namespace": "'n'"}), memory)});
    let gate = json!({"before": "b", "when": "exists(input.blocks)", "decision": "block"});
    merged(chain(id, &["a", "b"]), json!({"agent_roles": {"a": role, "b": {}}, "approval_requirements": [gate]}))
}

#[tokio::test]
async fn a_memory_is_its_workflows_own_unless_it_is_shared_by_name() {
    let (place, model) = setting().await;
    for (id, memory, text, expected) in [
        ("customers", json!({}), "1", vec!["1"]),
        ("staff", json!({}), "2", vec!["2"]),
        ("sales", json!({"shared": "customers"}), "3", vec!["3"]),
        ("support", json!({"shared": "customers"}), "4", vec!["3", "4"]),
        ("support", json!({"shared": "other"}), "5", vec!["5"]),
        ("customers", json!({}), "6", vec!["1", "6"]),
    ] {
        place.run(remembering(id, memory), json!({"text": text}), json!({})).await;
        assert_eq!(heard(&model), expected, "{id}");
    }
    let without_namespace = json!({"agent_roles": {"a": {"memory": {"shared": "x"}}}});
    assert_eq!(errors_in(merged(chain("w", &["a"]), without_namespace)), ["MISSING_KEY"]);
}

#[tokio::test]
async fn an_answer_is_forgotten_if_its_run_or_a_parent_is_then_blocked() {
    let (place, model) = setting().await;
    let child = remembering("child", json!({}));
    place.write("child.yaml", &child);
    let call = json!({"step_id": "call", "execution_pattern": {"primary": "hierarchical", "sub_workflows": [{"workflow_id": "child"}]}});
    let gate = json!({"before": "c", "when": "exists(input.blocks_later)", "decision": "block"});
    let parent =
        merged(draft("w", pattern("sequential", json!([call, agent("c")]))), json!({"approval_requirements": [gate]}));
    for (input, status) in [
        (json!({"text": "blocked in the child", "blocks": true}), "blocked"),
        (json!({"text": "blocked in the parent", "blocks_later": true}), "blocked"),
        (json!({"text": "delivered"}), "success"),
        (json!({"text": "now"}), "success"),
    ] {
        expect(&place.run(&parent, input, json!({})).await, json!({"status": status}));
    }
    assert_eq!(heard(&model), ["delivered", "now"]);
}

#[tokio::test]
async fn a_long_exchange_is_shown_whole_or_not_at_all() {
    let (place, model) = setting().await;
    let say = async |text: &str| place.run(remembering("w", json!({})), json!({"text": text}), json!({})).await;
    let long = "long words ".repeat(10_000) + "end";
    say(&long).await;
    say("next").await;
    assert!(heard(&model) == [&long, "next"]);
    say(&"too long ".repeat(100_000)).await;
    say("after").await;
    say("last").await;
    assert_eq!(heard(&model), ["after", "last"]);
}

#[tokio::test]
async fn an_agent_remembers_its_latest_exchanges_and_finds_older_ones_by_meaning() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    model.rule(|request| {
        let Some(text) = request.body["input"].as_str() else { return Some(Reply::text("noted")) };
        let embedding = ["cat", "tax", "rain"].map(|word| f32::from(text.contains(word)));
        Some(Reply::of(200, json!({"data": [{"embedding": embedding, "index": 0}], "model": "e", "usage": {"prompt_tokens": 1, "total_tokens": 1}})))
    });
    let memory = json!({"namespace": "input.user", "window": 1, "recall": 1, "embedding_model": "default"});
    let contract = with_agent(json!({}), json!({"prompt": "{{ input.text }}", "memory": memory}));
    let remembered = || {
        let messages = model.requests().pop().unwrap().body["messages"].take();
        messages
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["role"] == "user")
            .map(|it| it["content"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join("; ")
    };
    for (user, text) in [(1, "my tax"), (1, "my cat"), (2, "their cat"), (1, "rain"), (1, "the cat?")] {
        expect(
            &place.run(&contract, json!({"user": user, "text": text}), json!({})).await,
            json!({"status": "success"}),
        );
    }
    assert_eq!(remembered(), "my cat; rain; the cat?");
    expect(&place.run(&contract, json!({"text": "x"}), json!({})).await, json!({"errors.0.code": "NAMESPACE_MISSING"}));

    let rounds =
        json!({"primary": "iterative", "loop_agent_role": "a", "max_iterations": 3, "convergence_condition": "false"});
    let within_run =
        merged(with_agent(json!({}), json!({"memory": {"window": 5}})), json!({"execution_pattern": rounds}));
    for _ in 0..2 {
        place.run(&within_run, json!(0), json!({})).await;
        assert_eq!(remembered(), "0; \"noted\"; \"noted\"");
    }
}
