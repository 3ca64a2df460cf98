//! What `validate` finds before anything runs.

use quorate_formats::{Source, Strictness, read_contract};
use serde_json::{Value, json};

use crate::support::*;

fn steps(steps: Value) -> Value {
    draft("w", json!({"primary": "sequential", "steps": steps}))
}

#[tokio::test]
async fn all_faults_are_reported_at_once_each_with_its_place_and_a_remedy() {
    let text = "\
workflow_id: refund
verison: 1.0.0
agent_roles:
  judge: {output_schema: {refund: boolean}}
execution_pattern:
  primary: sequential
  steps:
    - {step_id: assess, step_type: agent-driven, agent_role: judge}
    - {step_id: pay, step_type: agent-driven, agent_role: jugde}
    - {step_id: tell, step_type: agent-driven, agent_role: judge, when: assess.refnud}
";
    let ran = Place::new().write("w.yaml", text).quorate("validate w.yaml --json").await;
    let faults: Vec<Value> = ran.exits(2).values().into_iter().filter(|fault| fault["severity"] == "error").collect();
    let wanted = [(2, "UNKNOWN_KEY", "`version`"), (9, "UNKNOWN_ROLE", "`judge`"), (10, "UNKNOWN_FIELD", "`refund`")];
    assert_eq!(faults.len(), wanted.len(), "{faults:#?}");
    for (fault, (line, code, remedy)) in faults.iter().zip(wanted) {
        expect(fault, json!({"file": "w.yaml", "line": line, "code": code}));
        assert!(text.lines().nth(line - 1).unwrap().contains(fault["text"].as_str().unwrap()), "{fault}");
        assert!(fault["remedy"].as_str().unwrap().contains(remedy), "{fault}");
    }
}

#[test]
fn each_rule_has_its_code() {
    let a = |more: Value| merged(agent("a"), more);
    let plain = |more: Value| merged(chain("w", &["a"]), more);
    let transform =
        |name: &str, settings: Value| json!({"step_type": "deterministic", "transform": name, "settings": settings});
    let nested =
        (0..17).fold(agent("a"), |inner, _| json!({"execution_pattern": {"primary": "sequential", "steps": [inner]}}));
    let routed = |condition: &str| {
        let pattern = json!({"primary": "conditional", "condition_source": "a", "branches": [{"condition": condition, "next_step": "a"}]});
        merged(
            draft("w", pattern),
            json!({"agent_roles": {"a": {"output_schema": {"properties": {"decision": {"enum": ["allow"]}}}}}}),
        )
    };
    let cycle = json!([a(json!({"step_id": "x", "depends_on": ["y"]})), a(json!({"step_id": "y"}))]);
    for (contract, code) in [
        (plain(json!({"workflow_id": "a.b *"})), "INVALID_NAME"),
        (plain(json!({"version": "one"})), "INVALID_VALUE"),
        (plain(json!({"input_contract": {"type": "object", "required": 3}})), "INVALID_SCHEMA"),
        (plain(json!({"validation_rules": ["input.n >"]})), "INVALID_EXPRESSION"),
        (plain(json!({"trigger_type": "event", "trigger_source": "shop.>"})), "INVALID_NAME"),
        (plain(json!({"trigger_type": "schedule", "trigger_source": "0 9 * * * Mars/Base"})), "INVALID_VALUE"),
        (plain(json!({"impact": "high"})), "APPROVAL_REQUIRED"),
        (plain(json!({"input_contract": {"n": "number", "title": "strng", "o": {"p": "date"}}})), "INVALID_SCHEMA"),
        (plain(json!({"agent_roles": {"a": {"temperature": -9}}})), "INVALID_VALUE"),
        (
            plain(
                json!({"trigger_type": "event", "trigger_source": "a.b", "output_contract": {"emitted_events": ["a.b"]}}),
            ),
            "CYCLE",
        ),
        (routed("alow"), "INVALID_VALUE"),
        (routed("input.n > 0"), "INVALID_VALUE"),
        (json!({"workflow_id": "w"}), "MISSING_KEY"),
        (steps(cycle), "CYCLE"),
        (steps(json!([a(json!({"depends_on": ["nobody"]}))])), "UNKNOWN_STEP"),
        (steps(json!([a(json!({"step_id": "x"})), a(json!({"step_id": "x"}))])), "DUPLICATE"),
        (steps(json!([a(json!({"prompt": "{{ later.n }}"})), a(json!({"step_id": "later"}))])), "UNKNOWN_NAME"),
        (steps(json!([a(json!({"prompt": "{% if %}"}))])), "INVALID_TEMPLATE"),
        (steps(json!([a(transform("flatten", json!({})))])), "ROLE_ON_DETERMINISTIC_STEP"),
        (steps(json!([transform("shred", json!({}))])), "UNKNOWN_TRANSFORM"),
        (steps(json!([transform("publish-event", json!({"subject": "a.b"}))])), "UNDECLARED_SIDE_EFFECT"),
        (steps(json!([{"step_id": "x"}])), "STEP_TYPE_MISSING"),
        (steps(json!([nested])), "LIMIT_EXCEEDED"),
        (
            draft("w", json!({"primary": "parallel", "tasks": [transform("flatten", json!({}))]})),
            "DETERMINISTIC_NOT_ALLOWED",
        ),
        (
            draft("w", json!({"primary": "iterative", "loop_agent_role": "a", "convergence_condition": "output.done"})),
            "UNBOUNDED_LOOP",
        ),
        (vote("w", &["a", "b"], 3), "UNREACHABLE_QUORUM"),
    ] {
        assert_eq!(errors_in(&contract), [code], "{contract}");
    }
}

#[test]
fn a_draft_is_only_warned_of_what_a_release_needs() {
    let idle = steps(json!([{"step_type": "deterministic", "transform": "schema-validate"}]));
    let contract =
        merged(idle, json!({"x-owner": "payments", "output_contract": {"result_schema": {"type": "string"}}}));
    assert_eq!(errors_in(&contract), [""; 0]);
    let mut found = errors_at(&contract, Strictness::Release);
    found.sort();
    assert_eq!(found, ["FREE_FORM_OUTPUT", "INCOMPLETE_CONTRACT", "NO_EFFECT"]);
}

#[tokio::test]
async fn files_past_the_limits_are_refused() {
    let aliases: String =
        (1..30).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1)).collect();
    for text in ["#".repeat(5 << 20), "[".repeat(100_000), format!("k0: &k0 x\n{aliases}")] {
        Place::new().write("w.yaml", text).quorate("validate w.yaml").await.exits(2).says("w.yaml:");
    }
    let place = Place::new();
    place
        .write("a.yaml", parent("a", json!([{"workflow_id": "b"}])))
        .quorate("run a.yaml")
        .await
        .exits(2)
        .says("UNKNOWN_WORKFLOW");
    place
        .write("b.yaml", parent("b", json!([{"workflow_id": "a"}])))
        .quorate("run a.yaml")
        .await
        .exits(2)
        .says("a -> b -> a");
}

#[test]
fn the_shipped_schema_is_current_and_fits_the_examples() {
    let shipped: Value = Source::open(&repository().join("contract.schema.json")).unwrap().parse().unwrap();
    assert!(shipped == quorate_formats::contract_schema(), "run `just schema`");
    let schema = quorate_plan::Schema::parse(shipped).unwrap();
    for example in repository().join("examples").read_dir().unwrap() {
        let contract: Value = Source::open(&example.unwrap().path().join("workflow.yaml")).unwrap().parse().unwrap();
        assert_eq!(schema.check("contract", &merged(contract.clone(), json!({"x-note": 1}))), Ok(()));
        assert!(schema.check("contract", &merged(contract, json!({"verison": 1}))).is_err());
    }
}

#[tokio::test]
async fn a_folder_shows_the_faults_of_a_contract_that_is_hard_to_recognise() {
    let place = Place::new();
    place
        .write("good.yaml", chain("good", &["a"]))
        .write("input.json", json!({"workflow_id": 1}))
        .quorate("validate .")
        .await
        .exits(0);
    place.write("bad.yaml", chain("bad", &["a"]).to_string().replace("workflow_id", "workflowid"));
    place.quorate("validate .").await.exits(2).says("did you mean `workflow_id`");
}

#[test]
fn an_optional_field_may_be_null_but_no_part_of_a_key_may() {
    let checks = json!({"input_contract": {"a": "string?", "b": "string?"}, "idempotency_strategy": {"key": {"of": ["input.a"]}}});
    let plan = read_contract(&Source::new("w", merged(chain("w", &["a"]), checks).to_string()), Strictness::Draft)
        .plan
        .unwrap();
    assert!(quorate_flow::check_input(&plan, &json!({"a": "x", "b": null})).unwrap().is_some());
    assert_eq!(quorate_flow::check_input(&plan, &json!({"a": null})).unwrap_err().code, "IDEMPOTENCY_KEY_MISSING");
}

#[test]
fn whoever_judges_is_shown_what_it_judges() {
    let vote = |primary: &str, voter: Value| {
        let voters = json!([{"agent_role": "a"}, merged(json!({"agent_role": "b"}), voter)]);
        errors_in(draft("w", json!({"primary": primary, "voters": voters, "quorum": {"required": 2}})))
    };
    for primary in ["verify", "consensus"] {
        for blind in
            [json!({"prompt": "Vote."}), json!({"with": "'x'"}), json!({"with": "previous", "prompt": "Vote."})]
        {
            assert_eq!(vote(primary, blind.clone()), ["NO_EFFECT"], "{primary} {blind}");
        }
        for shown in [json!({"prompt": "{{ previous.claim }}"}), json!({"with": {"it": "previous"}})] {
            assert_eq!(vote(primary, shown.clone()), [""; 0], "{primary} {shown}");
        }
    }
    assert_eq!(vote("verify", json!({"prompt": "{{ finding }}"})), [""; 0]);
    assert_eq!(vote("consensus", json!({"prompt": "{{ input.change }}"})), [""; 0]);

    let critic = |prompt: &str| {
        let pattern = json!({"primary": "reflect-and-revise", "producer_agent_role": "writer", "critic_agent_role": "editor",
            "quality_threshold": {"metric": "score", "minimum": 1}, "max_iterations": 2});
        errors_in(merged(draft("w", pattern), json!({"agent_roles": {"writer": {}, "editor": {"prompt": prompt}}})))
    };
    for blind in ["Score it.", "{{ input }}", "{{ previous.input }}"] {
        assert_eq!(critic(blind), ["NO_EFFECT"], "{blind}");
    }
    for shown in ["{{ previous }}", "{{ previous.candidate.text }}", "{{ output }}", "{{ writer }}"] {
        assert_eq!(critic(shown), [""; 0], "{shown}");
    }
}

#[tokio::test]
async fn a_file_is_read_as_its_byte_order_mark_says_and_refused_if_it_is_no_text() {
    let place = Place::new();
    let text = format!("\u{feff}{}", chain("w", &["a"]));
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, status) in [(text.as_bytes(), 0), (&wide, 0), (b"workflow_id: caf\xe9", 2)] {
        std::fs::write(place.path("w.yaml"), bytes).unwrap();
        place.quorate("validate w.yaml").await.exits(status);
    }
}

#[test]
fn every_key_of_the_schema_has_a_description() {
    let schema = quorate_formats::contract_schema();
    let kinds = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<_> = kinds.filter_map(|kind| kind["properties"].as_object()).flatten().collect();
    let bare: Vec<_> = keys.iter().filter(|(_, key)| !key["description"].is_string()).map(|(name, _)| name).collect();
    assert!(keys.len() > 200 && bare.is_empty(), "{bare:?}");
}

#[test]
fn a_drafts_step_type_follows_from_what_the_step_names() {
    let steps = json!([{"agent_role": "a"}, {"transform": "flatten"}, {"function_ref": "look"}]);
    let contract = merged(
        with_tools(steps, json!({"look": {"function": "look", "effect": "read"}})),
        json!({"agent_roles": ["a"]}),
    );
    assert_eq!(errors_in(&contract), [""; 0]);
    assert_eq!(warnings_in(&contract, "STEP_TYPE_MISSING").len(), 3);
}
