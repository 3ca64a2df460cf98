//! `plan`, `expand` and `goal`, and promoting what they did.

use serde_json::{Value, json};

use crate::support::*;

fn goal(provider: &Provider, keys: Value) -> Value {
    let pattern = json!({"primary": "goal", "planner_agent_role": "planner", "roles": ["doer"], "tools": ["look"], "max_plan_rounds": 2});
    let look =
        json!({"http": {"url": format!("{}/look", provider.url)}, "effect": "read", "input_schema": {"q": "string"}});
    let roles = json!({"planner": {"instructions": "planner"}, "doer": {"instructions": "doer", "prompt": "[{{ input }}, {{ previous }}]"}});
    merged(
        draft("w", merged(pattern, keys)),
        json!({"agent_roles": roles, "side_effects": ["pay"],
        "tool_dependencies": {"look": look, "pay": provider.write_tool("pay", true)}}),
    )
}

fn two_rounds() -> Value {
    let first = json!([{"id": "find", "goal": "g", "tool": "look", "arguments": {"q": "tides"}}, {"id": "read", "goal": "it's \"here\"", "role": "doer", "depends_on": ["find"]}]);
    let second = json!([{"id": "again", "goal": "g", "role": "doer", "depends_on": ["read"]}]);
    json!({"planner": [says(json!({"status": "continue", "subgoals": first})), says(json!({"status": "done", "subgoals": second, "summary": "s"}))],
        "look": computes("previous.q"), "doer": computes("values(previous.inputs)")})
}

async fn setting() -> (Place, Provider) {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    (place, provider)
}

#[tokio::test]
async fn a_goal_gathers_its_subgoals_results_nested_or_as_child_runs() {
    let (place, provider) = setting().await;
    for isolation in ["nested", "run"] {
        let envelope = place.run(goal(&provider, json!({"isolation": isolation})), json!({}), two_rounds()).await;
        let state = json!({"find": "tides", "read": ["tides"], "again": [["tides"]]});
        expect(
            &envelope,
            json!({"status": "success", "result": {"goal_state": state, "summary": "s"}, "execution_context.iterations_used": 2}),
        );
        assert_eq!(
            envelope["execution_context"]["sub_workflow_outcomes"].as_array().map_or(0, Vec::len),
            if isolation == "run" { 3 } else { 0 }
        );
        let tight = merged(goal(&provider, json!({"isolation": isolation})), json!({"budget": {"invocations": 3}}));
        assert!(place.run(tight, json!({}), two_rounds()).await["errors"].to_string().contains("BUDGET_EXHAUSTED"));
    }
    let envelope = place.run(goal(&provider, json!({"max_plan_rounds": 1})), json!({}), two_rounds()).await;
    expect(&envelope, json!({"errors.0.code": "MAX_PLAN_ROUNDS_EXCEEDED"}));
}

#[tokio::test]
async fn a_subgoal_starts_when_its_own_dependencies_have_ended() {
    let (place, provider) = setting().await;
    let subgoal = |id: &str, after: &[&str]| json!({"id": id, "goal": id, "role": "doer", "depends_on": after});
    let subgoals =
        [subgoal("slow", &[]), subgoal("quick", &[]), subgoal("next", &["quick"]), subgoal("last", &["slow", "next"])];
    let stubs = json!({"planner": says(json!({"status": "done", "subgoals": subgoals}))});
    let answering = async {
        let mut slow = None;
        loop {
            let call = provider.next().await;
            let asked = call.request.input()[1].clone();
            match asked["goal"].as_str().unwrap() {
                "slow" => slow = Some(call),
                "last" => return call.say(asked["inputs"].clone()),
                goal => call.say(json!({"of": goal})),
            }
            // It is answered only once a subgoal of the next level has been.
            if provider.requests().len() == 3 {
                slow.take().into_iter().for_each(|call| call.say(json!({"of": "slow"})));
            }
        }
    };
    let (envelope, ()) = tokio::join!(place.run(goal(&provider, json!({})), json!({}), stubs), answering);
    assert!(envelope["result"]["goal_state"]["last"].to_string().contains("slow"), "{envelope}");
    expect(&envelope, json!({"status": "success"}));
}

#[tokio::test]
async fn a_subgoal_fails_alone_but_for_those_that_need_it() {
    let (place, provider) = setting().await;
    let subgoals = json!([{"id": "a", "goal": "g", "tool": "look", "arguments": {"q": ""}},
        {"id": "b", "goal": "g", "role": "doer", "depends_on": ["a"]}, {"id": "c", "goal": "g", "role": "doer"}]);
    let stubs = json!({"planner": says(json!({"status": "done", "subgoals": subgoals})), "look": broken(), "doer": says(json!(1))});
    let steps = json!([{"execution_pattern": {"primary": "plan", "planner_agent_role": "planner", "roles": ["doer"], "tools": ["look"]}},
        {"execution_pattern": {"primary": "expand"}}]);
    let contract = merged(goal(&provider, json!({})), json!({"execution_pattern": pattern("sequential", steps)}));
    expect(
        &place.run(contract, json!({}), stubs).await,
        json!({"status": "partial", "result": {"a": null, "b": null, "c": 1}, "errors.1.code": "DEPENDENCY_FAILED"}),
    );
}

#[tokio::test]
async fn a_plan_that_names_a_tool_which_it_was_not_given_goes_back_and_then_fails() {
    let (place, provider) = setting().await;
    let with =
        |tool: &str| Reply::text(json!({"status": "done", "subgoals": [{"id": "a", "goal": "g", "tool": tool}]}));
    provider.script([with("erase"), with("pay")]);
    let envelope = place.run(goal(&provider, json!({})), json!({}), json!({})).await;
    expect(&envelope, json!({"status": "failure", "errors.0.code": "PLAN_INVALID"}));
    assert_eq!(provider.roles(), ["planner"; 3]);
    assert!(provider.bodies()[1]["messages"][3]["content"].as_str().unwrap().contains("names the tool `erase`"));

    provider.script([with("pay"), Reply::text(json!({"status": "done", "subgoals": []}))]);
    expect(
        &place.run(goal(&provider, json!({})), json!({}), json!({})).await,
        json!({"status": "success", "result.goal_state": {}}),
    );
    for isolation in ["nested", "run"] {
        let ungated =
            merged(goal(&provider, json!({"tools": ["pay"], "isolation": isolation})), json!({"impact": "high"}));
        assert_eq!(errors_in(ungated), ["APPROVAL_REQUIRED"]);
    }
}

#[tokio::test]
async fn a_promoted_plan_runs_without_its_planner_and_on_other_input() {
    let (place, provider) = setting().await;
    place
        .write("w.yaml", goal(&provider, json!({})))
        .write("stubs.json", two_rounds())
        .write("input.json", json!({"topic": "tides"}));
    place.quorate("run w.yaml --input input.json --stubs stubs.json --promote new.yaml").await.exits(0);
    let promoted = std::fs::read_to_string(place.path("new.yaml")).unwrap();
    assert!(!promoted.contains("instructions: planner"), "{promoted}");
    let mut stubs = two_rounds();
    stubs.as_object_mut().unwrap().shift_remove("planner");
    expect(
        &place.run(promoted, json!({"topic": "winds"}), stubs).await,
        json!({"result": {"goal_state": {"find": "winds", "read": ["winds"], "again": [["winds"]]}, "summary": "s"},
            "source.id": "w-promoted"}),
    );
    place.quorate("run w.yaml --stubs stubs.json --promote new.yaml").await.exits(2).says("does not exist yet");
}

#[tokio::test]
async fn a_promoted_contract_keeps_all_but_its_planner() {
    let (place, provider) = setting().await;
    let plans = json!({"primary": "plan", "planner_agent_role": "planner", "roles": ["doer"], "tools": ["look"]});
    let with_writer = goal(&provider, json!({"synthesizer_agent_role": "writer"}))["execution_pattern"].take();
    let apart =
        pattern("sequential", json!([{"execution_pattern": plans}, {"execution_pattern": {"primary": "expand"}}]));
    for inner in [with_writer, apart] {
        // One subgoal is called `read` too.
        let anchor = json!({"step_id": "read", "step_type": "deterministic", "function_ref": "check", "anchor": true});
        let steps = json!([agent("first"), {"execution_pattern": inner}, anchor]);
        let mut contract =
            merged(goal(&provider, json!({})), json!({"execution_pattern": pattern("sequential", steps)}));
        contract["agent_roles"] = merged(contract["agent_roles"].take(), json!({"first": {}, "writer": {}}));
        contract["tool_dependencies"]["check"] = json!({"http": {"url": provider.url}, "effect": "read"});
        contract["output_contract"] = json!({"result_schema": {"checked": "object"}});
        contract["approval_requirements"] =
            json!([{"before": "doer", "when": "input.topic == 'war'", "decision": "block"}]);
        let others =
            json!({"first": says(json!("begun")), "*": computes("previous"), "check": computes("{checked: previous}")});
        let mut stubs = merged(two_rounds(), others);
        let input = json!({"topic": "tides"});
        place.write("w.yaml", &contract).write("stubs.json", &stubs).write("input.json", &input);
        let _ = std::fs::remove_file(place.path("new.yaml"));
        let ran = place.quorate("run w.yaml --input input.json --stubs stubs.json --promote new.yaml --json").await;
        let result = ran.exits(0).value()["result"].take();
        let promoted = std::fs::read_to_string(place.path("new.yaml")).unwrap();
        assert!(promoted.contains("anchor: true") && promoted.contains("output_contract"), "{promoted}");
        stubs.as_object_mut().unwrap().shift_remove("planner");
        expect(&place.run(&promoted, input, stubs.clone()).await, json!({"status": "success", "result": result}));
        expect(&place.run(&promoted, json!({"topic": "war"}), stubs).await, json!({"status": "blocked"}));
    }
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn subgoals_get_round_neither_a_gate_nor_the_bar_on_writing_after_a_partial_result() {
    let (place, provider) = setting().await;
    let after = |first: Value, keys: Value| {
        let contract = goal(&provider, keys);
        let steps = json!([first, {"execution_pattern": contract["execution_pattern"]}]);
        merged(contract, json!({"execution_pattern": pattern("sequential", steps)}))
    };
    let plans =
        |key: &str, name: &str| says(json!({"status": "done", "subgoals": [{"id": "a", "goal": "g", key: name}]}));
    for isolation in ["nested", "run"] {
        let contract =
            after(agent_with("doer", json!({"for_each": "[1, 2]"})), json!({"tools": ["pay"], "isolation": isolation}));
        let stubs = json!({"doer": [broken(), says(json!(1))], "planner": plans("tool", "pay"), "pay": says(json!(1))});
        let envelope = place.run(contract, json!({}), stubs).await;
        assert!(
            envelope["result"]["goal_state"]["a"].is_null()
                && envelope["errors"].to_string().contains("PARTIAL_BEFORE_WRITE"),
            "{envelope}"
        );
    }
    let skipped = json!({"when": "false", "execution_pattern": goal(&provider, json!({}))["execution_pattern"]});
    let gated =
        merged(after(skipped, json!({})), json!({"approval_requirements": [{"before": "doer", "decision": "block"}]}));
    expect(
        &place.run(gated, json!({}), json!({"planner": plans("role", "doer"), "doer": says(json!(1))})).await,
        json!({"status": "blocked"}),
    );
}

#[tokio::test]
async fn each_expand_keeps_to_what_its_own_planner_was_offered() {
    let plan = |id: &str, role: &str| json!({"step_id": id, "execution_pattern": {"primary": "plan", "planner_agent_role": id.to_uppercase(), "roles": [role]}});
    let expand = |after: &str| json!({"depends_on": [after], "execution_pattern": {"primary": "expand"}});
    let contract = draft("w", pattern("graph", json!([plan("p", "r"), plan("q", "s"), expand("p"), expand("q")])));
    let plans = |role: &str| says(json!({"status": "done", "subgoals": [{"id": "a", "goal": "g", "role": role}]}));
    let roles = json!({"agent_roles": ["P", "Q", "r", "s"]});
    let stubs = json!({"P": plans("r"), "Q": plans("s"), "*": says(json!(1))});
    expect(&Place::new().run(merged(contract, roles), json!({}), stubs).await, json!({"status": "success"}));
}
