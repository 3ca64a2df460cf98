//! The commands that need no server.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn every_template_is_a_release_that_runs_and_passes_its_cases() {
    for example in repository().join("examples").read_dir().unwrap() {
        let place = Place::new();
        let name = example.unwrap().file_name().into_string().unwrap();
        place.quorate(&format!("init . --template {name}")).await.exits(0);
        place.quorate("validate --strict .").await.exits(0).says("0 warnings");
        place.quorate("run . --input input.json --stubs stubs.yaml").await.exits(0).says("success");
        place.quorate("test .").await.exits(0).says("0 failed");
        place.quorate("graph .").await.exits(0).says("flowchart");
        place.quorate("init .").await.exits(2).says("exists already");
    }
}

#[tokio::test]
async fn a_case_fails_when_it_is_wrong_and_is_refused_when_it_expects_nothing() {
    let place = Place::new();
    let stubs = json!({"a": says(json!({"n": 1}))});
    place.write("w.yaml", chain("w", &["a"])).quorate("test .").await.exits(2).says("no cases");
    place.write("w.cases.yaml", json!([{"name": "wrong", "stubs": stubs, "expect": {"result.n": 2}, "error": "BOOM"}]));
    place.quorate("test .").await.exits(1).says("result.n is 1, not 2").says("no error BOOM");
    place
        .write("w.cases.yaml", json!([{"name": "idle", "stubs": stubs}]))
        .quorate("test .")
        .await
        .exits(2)
        .says("`idle`");
}

#[tokio::test]
async fn records_give_outcomes_in_their_order_and_one_bad_record_stops_all() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    let checks = json!({"input_contract": {"n": "integer"}, "validation_rules": ["input.n >= 0"]});
    place.write("w.yaml", merged(chain("w", &["a"]), checks));
    place
        .write("bad.csv", "n\n1\n-1\n")
        .quorate("run w.yaml --input bad.csv")
        .await
        .exits(2)
        .says("row 3")
        .says("input.n >= 0");
    assert!(provider.requests().is_empty());

    let backwards = async {
        let mut calls = vec![provider.next().await, provider.next().await, provider.next().await];
        calls.sort_by_key(|call| -call.request.input()["n"].as_i64().unwrap());
        for call in calls {
            let input = call.request.input();
            call.say(input);
        }
    };
    let (ran, ()) =
        tokio::join!(place.write("rows.csv", "n\n0\n1\n2\n").quorate("run w.yaml --input rows.csv --json"), backwards);
    assert_eq!(ran.exits(0).values().iter().map(|envelope| &envelope["result"]["n"]).collect::<Vec<_>>(), [0, 1, 2]);
}

#[tokio::test]
async fn records_with_more_branches_than_the_queues_have_room_for_all_run() {
    let place = Place::new();
    let tasks: Vec<Value> = (0..100).map(|n| agent_with("task", json!({"step_id": format!("t{n}")}))).collect();
    place.write("w.yaml", draft("w", json!({"primary": "parallel", "tasks": tasks})));
    place.write("stubs.json", json!({"task": computes("previous.n")})).write("many.jsonl", numbered(40));
    let ran = place.quorate("run w.yaml --input many.jsonl --stubs stubs.json --json --concurrency 2").await;
    assert_eq!(ran.exits(0).values().iter().map(|it| &it["result"]["t99"]).collect::<Vec<_>>(), Vec::from_iter(0..40));
}

#[tokio::test]
async fn a_killed_run_resumes_without_repeating_what_it_committed() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    let tasks = json!([agent("a"), {"execution_pattern": {"primary": "sequential", "steps": [agent("b"), agent("c")]}, "step_id": "bc"}]);
    place.write("child.yaml", draft("child", json!({"primary": "parallel", "tasks": tasks})));
    place.write("w.yaml", parent("w", json!([{"workflow_id": "child"}])));
    provider.rule(|request| (request.role() != "c").then(|| Reply::text("\"before\"")));
    // With one slot, the steps before `c` are committed by the time that it is called.
    let mut first = Process::start(&mut place.command("run w.yaml --concurrency 1"));
    let _interrupted = provider.next().await;
    first.end_with(Signal::KILL).await;

    provider.script([Reply::text("\"after\"")]);
    let resumed = place.quorate("run w.yaml --json").await;
    expect(&resumed.exits(0).says("resuming").value(), json!({"result.child": {"a": "before", "bc": "after"}}));
    assert_eq!(provider.roles(), ["c"]);
    expect(&place.quorate("run w.yaml --json").await.value(), json!({"result.child.a": "after"}));
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.script([Reply::text(1)]);
    place
        .write("w.yaml", chain("w", &["a"]))
        .write("quorate.toml", "model = \"openai-compatible/file\"\nconcurrency = 2");
    place.quorate("run w.yaml --model openai-compatible/flag").await.exits(0);
    place.quorate("run w.yaml").await.exits(0);
    place.set("QUORATE_MODEL", "");
    place.quorate("run w.yaml").await.exits(0);
    assert_eq!(provider.requests().iter().map(|it| &it.body["model"]).collect::<Vec<_>>(), ["flag", "mock", "file"]);
    for (text, cause) in
        [("modle = 1", "`modle`"), ("lease = \"soon\"", "lease"), ("\n[models.x]\nmodel = 3", "quorate.toml:3")]
    {
        place.write("quorate.toml", text).quorate("run w.yaml").await.exits(2).says("quorate.toml").says(cause);
    }
}

#[tokio::test]
async fn a_malformed_stub_is_named() {
    let place = Place::new();
    place.write("w.yaml", chain("w", &["a"]));
    for stub in [json!({"ouptut": 1}), json!({"delay_ms": 1}), json!([]), json!({"output_from": "input.n"})] {
        place
            .write("stubs.json", json!({"a": stub}))
            .quorate("run w.yaml --stubs stubs.json")
            .await
            .exits(2)
            .says("the stub `a`");
    }
}

#[tokio::test]
async fn bash_completes_commands_and_their_settings() {
    let place = Place::new();
    let complete = r#"source <(quorate completions bash); COMP_WORDS=(quorate dlq replay --nats-u) COMP_CWORD=3
        _quorate quorate --nats-u replay; echo "${COMPREPLY[@]}""#;
    assert_eq!(Ran::of(place.program("bash").args(["-c", complete])).await.exits(0).out, "--nats-url\n");
}

#[tokio::test]
async fn the_manuals_reference_is_the_programs() {
    for (page, file) in
        [("commands", "reference/commands.md"), ("settings", "reference/settings.md"), ("openapi", "openapi.json")]
    {
        let printed = Place::new().quorate(&format!("reference {page}")).await;
        let kept = std::fs::read_to_string(repository().join("docs").join(file)).unwrap();
        assert!(printed.exits(0).out == kept, "run `just reference`");
        assert!(!kept.contains("|  |\n"), "an argument has no help");
    }
}

#[tokio::test]
async fn a_key_without_a_model_is_shown_a_line_that_would_work() {
    let mut place = Place::new();
    place.set("ANTHROPIC_API_KEY", "made-up");
    place.write("w.yaml", chain("w", &["a"])).quorate("run w.yaml").await.says("set QUORATE_MODEL=anthropic/");
}

#[tokio::test]
async fn a_schedule_reads_the_systems_time_zones() {
    let mut place = Place::new();
    let contract =
        merged(chain("w", &["a"]), json!({"trigger_type": "schedule", "trigger_source": "0 9 * * * Only/Here"}));
    place.write("w.yaml", contract).quorate("validate w.yaml").await.exits(2).says("not an IANA time zone");
    std::fs::create_dir_all(place.path("zones/Only")).unwrap();
    std::fs::copy("/usr/share/zoneinfo/Asia/Tokyo", place.path("zones/Only/Here")).unwrap();
    place.set("TZDIR", place.path("zones").display().to_string());
    place.quorate("validate w.yaml").await.exits(0);
}
