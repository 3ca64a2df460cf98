//! `quorate eval`, and the scorers that it shares with `test` and `tune`.

use serde_json::{Value, json};

use crate::support::*;

/// The cases `{n: 0}`, `{n: 1}` and so on, which each expect their `n`.
fn echoes(count: u32) -> Value {
    (0..count).map(|n| json!({"name": format!("n{n}"), "input": {"n": n}, "expect": {"result": n}})).collect()
}

/// Its role `exact` repeats every `n`, and `small` only those below 2.
async fn echoing(place: &mut Place) -> Provider {
    let provider = Provider::serve(place).await;
    provider.rule(|request| {
        let n = request.input()["n"].as_u64().unwrap();
        let is_weak = request.role() == "small" || request.body["model"] == "tiny";
        Some(Reply::text(if is_weak { n.min(1) } else { n }))
    });
    place.write("w.yaml", chain("w", &["exact"])).write("old.yaml", chain("w", &["small"]));
    provider
}

async fn report(place: &Place, arguments: &str) -> Value {
    place.quorate(&format!("eval {arguments} --json")).await.exits(0).value()
}

#[tokio::test]
async fn errors_count_against_the_rate_and_the_rate_sets_the_exit_status() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.rule(|request| {
        Some(match request.input()["n"].as_u64().unwrap() {
            0 => Reply::error(400),
            1 => Reply::text(9),
            n => Reply::text(n),
        })
    });
    // A stub of a model's step is for `test`. Here it would make every case pass.
    place.write("w.yaml", chain("w", &["a"])).write("w.cases.yaml", echoes(10)).write("s.yaml", "a: {output: 1}");
    let found = report(&place, "w.yaml --stubs s.yaml").await;
    expect(&found["candidate"]["summary"], json!({"passed": 8, "failed": 1, "errors": 1, "pass_rate": 0.8}));
    place.quorate("eval w.yaml --min-pass 0.8").await.exits(0).says("ERROR    n0").says("n1: result is 9, not 1");
    place.quorate("eval w.yaml --min-pass 0.81").await.exits(1);
    place.quorate("eval w.yaml --min-pass 80").await.exits(2);
    place.write("none.yaml", "[]").quorate("eval w.yaml --cases none.yaml").await.exits(2).says("no cases");
    place.write("bad.jsonl", "{").quorate("eval w.yaml --cases bad.jsonl").await.exits(2);
}

#[tokio::test]
async fn an_evaluation_that_was_killed_resumes_and_scoring_again_calls_nothing() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    place.write("w.yaml", chain("w", &["a"])).write("w.cases.yaml", echoes(3));
    let mut first = place.command("eval w.yaml --parallel 1").spawn().unwrap();
    provider.next().await.say(0.into());
    provider.next().await.say(1.into());
    let _unanswered = provider.next().await;
    first.kill().await.unwrap();
    provider.script([Reply::text(2)]);
    expect(&report(&place, "w.yaml").await, json!({"candidate.summary.passed": 3}));
    place.write("more.yaml", "[{expression: result > 0}]");
    expect(&report(&place, "w.yaml --scorers more.yaml").await, json!({"candidate.summary.passed": 2}));
    assert_eq!(provider.requests().len(), 1);
    expect(&report(&place, "w.yaml --fresh").await, json!({"candidate.summary.passed": 1}));
    place.write("w.yaml", chain("w", &["reworded"])).quorate("eval w.yaml").await.exits(0);
    assert_eq!(provider.requests().len(), 7);
}

#[tokio::test]
async fn each_repeat_asks_anew_even_a_cached_step() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.script([Reply::text(0), Reply::text(5), Reply::text(0)]);
    let cached = draft("w", pattern("sequential", json!([agent_with("a", json!({"cache_ms": 600_000}))])));
    place.write("w.yaml", cached).write("w.cases.yaml", echoes(1));
    let found = report(&place, "w.yaml --repeat 3 --parallel 1").await;
    expect(&found["candidate"]["summary"], json!({"passed": 2, "failed": 1, "flaky": ["n0"]}));
    assert_eq!(provider.requests().len(), 3);
}

#[tokio::test]
async fn it_stays_within_its_budget_and_makes_no_write() {
    let mut place = Place::new();
    let provider = echoing(&mut place).await;
    place.write("w.cases.yaml", echoes(10));
    let found = report(&place, "w.yaml --budget-tokens 45").await;
    expect(&found["candidate"]["summary"], json!({"passed": 4, "errors": 6, "tokens": 40}));
    place.quorate("eval w.yaml --budget 1").await.exits(2).says("needs the prices");
    let pays = with_tools(json!([agent("exact"), calls("pay")]), json!({"pay": provider.write_tool("pay", true)}));
    place.write("w.yaml", pays).quorate("eval w.yaml").await.exits(2).says("`pay` would write");
    assert_eq!(provider.requests().len(), 4);
    place.write("s.yaml", "pay: {output: 3}");
    expect(&report(&place, "w.yaml --stubs s.yaml").await, json!({"candidate.summary.passed": 1}));
    assert!(provider.keys("/pay").is_empty());
}

#[tokio::test]
async fn two_versions_or_models_are_compared_and_few_cases_have_no_winner() {
    let mut place = Place::new();
    let provider = echoing(&mut place).await;
    place.write("w.cases.yaml", echoes(12)).write("few.yaml", echoes(9));
    let found = report(&place, "w.yaml --against old.yaml").await;
    let wanted = json!({"conclusion": "better", "cases": 12, "improved.0": "n2", "regressed": []});
    expect(&found["comparison"], wanted);
    let worse = report(&place, "old.yaml --against w.yaml --cases w.cases.yaml").await;
    expect(&worse, json!({"comparison.conclusion": "worse"}));
    place.quorate("eval w.yaml --against old.yaml --cases few.yaml").await.says("inconclusive: 9 cases");
    let by_model = report(&place, "w.yaml --against-model openai-compatible/tiny").await;
    expect(&by_model, json!({"comparison.conclusion": "better", "baseline.summary.passed": 2}));
    provider.script([Reply::error(503)]);
    let in_outage = report(&place, "w.yaml --against-model openai-compatible/away").await;
    expect(&in_outage, json!({"comparison.conclusion": "inconclusive", "baseline.summary.errors": 12}));
}

#[tokio::test]
async fn reports_show_a_models_text_as_text() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.script([Reply::text("<script>&")]);
    let cases = json!([{"name": "<b>\"\u{1}", "expect": {"result": 1}}]);
    place.write("w.yaml", chain("w", &["a"])).write("w.cases.json", &cases);
    place.quorate("eval w.yaml --report r.html --report r.xml --report r.json").await.exits(0);
    let read = |name| std::fs::read_to_string(place.path(name)).unwrap();
    for text in [read("r.html"), read("r.xml")] {
        assert!(text.contains("&lt;script&gt;&amp;") && text.contains("&lt;b&gt;&quot;"), "{text}");
        assert!(!text.contains("<script>") && !text.contains('\u{1}'), "{text}");
    }
    expect(&read("r.json").parse().unwrap(), json!({"candidate.summary.failed": 1}));
    place.quorate("eval w.yaml --report w.cases.json").await.exits(2).says("would replace the cases");
    place.quorate("eval w.yaml --report r.pdf").await.exits(2);
}

#[tokio::test]
async fn cases_are_the_same_from_yaml_lines_or_a_table() {
    let mut place = Place::new();
    let _provider = echoing(&mut place).await;
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let contract = merged(chain("w", &["small"]), json!({"input_contract": schema}));
    let lines: String = echoes(3).as_array().unwrap().iter().map(|case| format!("{case}\n\n")).collect();
    place.write("w.yaml", contract).write("c.yaml", json!({"cases": echoes(3)})).write("c.jsonl", lines);
    place.write("c.csv", "case,n,expect.result\nn0,0,0\nn1,1,1\nn2,2,2\n");
    place.write("d.csv", "\u{feff}Our cases;;\r\n\r\nCASE;N;EXPECT.RESULT\r\nn0;0;0\r\n;;\r\nn1;1;1,0\r\nn2;2;2\r\n");
    for file in ["c.yaml", "c.jsonl", "c.csv", "d.csv"] {
        let found = report(&place, &format!("w.yaml --cases {file}")).await;
        expect(&found["candidate"], json!({"summary.passed": 2, "summary.failed": 1, "cases.2.name": "n2"}));
    }
}

#[tokio::test]
async fn each_scorer_passes_what_it_should_and_fails_the_rest() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    let tools = json!({"look": provider.write_tool("look", true), "pay": provider.write_tool("pay", true)});
    place.write("w.yaml", with_tools(json!([calls("look"), calls("pay"), agent("a")]), tools));
    let answer = json!({"text": "We refund 12", "total": 0.3, "verified": true, "verdict": "complete"});
    let stubs = json!({"look": says(json!({"verdict": "open"})), "pay": says(json!("paid")), "a": says(answer)});
    let pairs = [
        [json!({"equals": "paid", "step": "pay"}), json!({"equals": "paid"})],
        [json!({"json_path_equals": 0.3, "path": "result.total"}), json!({"json_path_equals": 1, "path": "no"})],
        [json!({"contains": "refund"}), json!({"contains": "total"})],
        [json!({"matches": r"\d+$", "path": "result.text"}), json!({"matches": "^refund"})],
        [
            json!({"near": 0.2, "within": 0.1, "path": "result.total"}),
            json!({"near": 0.2, "within": 0.09, "path": "result.total"}),
        ],
        [json!({"schema": {"required": ["text"]}}), json!({"schema": {"required": ["other"]}})],
        [json!({"expression": "steps.pay == 'paid'"}), json!({"expression": "result.total > 1"})],
        [json!({"tools": ["look", "pay"]}), json!({"tools": ["pay"]})],
        [json!({"tools": ["pay", "look"], "order": "any"}), json!({"tools": ["pay", "look"], "order": "in_order"})],
        [json!("verdict_complete"), json!({"verdict_complete": true, "step": "look"})],
        [json!("verifier_passed"), json!({"verifier_passed": true, "step": "look"})],
        [json!({"graded": 0.3, "path": "result.total"}), json!({"graded": 0.4, "path": "result.total"})],
    ];
    let case = |scorer: &Value| json!({"name": scorer.to_string(), "stubs": stubs, "scorers": [scorer]});
    place.write("w.cases.yaml", pairs.iter().flatten().map(case).collect::<Value>());
    let found = place.quorate("test w.yaml --json").await.exits(1).values();
    assert_eq!(found.len(), 2 * pairs.len());
    for (case, should_pass) in found.iter().zip([true, false].into_iter().cycle()) {
        assert_eq!(case["passed"], should_pass, "{case}");
    }
    for (scorer, fault) in [
        (json!({"contains": "x", "step": "pai"}), "no step `pai`"),
        (json!({"tools": ["lok"]}), "no tool `lok`"),
        (json!({"near": 1}), "needs `within`"),
        (json!({"contains": "x", "within": 1}), "takes no `within`"),
        (json!({"expression": "answer > 1"}), "reads `answer`"),
    ] {
        place.write("w.cases.yaml", json!([case(&scorer)])).quorate("test w.yaml").await.exits(2).says(fault);
    }
}

#[tokio::test]
async fn cost_and_time_are_scored() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.script([Reply::text(1)]);
    let model = format!("model = 'openai-compatible/m'\nbase_url = '{}'", provider.url);
    let priced = json!({"agent_roles": {"a": {"model": "priced"}}});
    place.write("quorate.toml", format!("[models.priced]\n{model}\ninput_price = 1e6\noutput_price = 1e6"));
    place.write(
        "w.yaml",
        merged(
            with_tools(json!([agent("a"), calls("slow")]), json!({"slow": provider.write_tool("slow", true)})),
            priced,
        ),
    );
    let scorers = [("max_cost", 10), ("max_cost", 9), ("max_duration_ms", 3_600_000), ("max_duration_ms", 5)];
    let stubs = json!({"slow": {"delay_ms": 20, "output": 1}});
    let cases = scorers.map(|(kind, most)| json!({"stubs": stubs, "scorers": [{kind: most}]}));
    place.write("w.cases.yaml", json!(cases));
    let rates = json!({"0.pass_rate": 1.0, "1.pass_rate": 0.0, "2.pass_rate": 1.0, "3.pass_rate": 0.0});
    expect(&report(&place, "w.yaml").await["candidate"]["cases"], rates);
}

#[tokio::test]
async fn a_judge_without_a_verdict_neither_passes_nor_fails_a_case() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    provider.rule(|request| {
        let shown = request.input();
        Some(Reply::text(match shown["result"].as_u64() {
            _ if request.role() == "a" => shown["n"].clone(),
            Some(0) => json!({"reason": shown["rubric"], "vote": "fail"}),
            Some(1) => json!("It depends."),
            _ => json!({"reason": "", "vote": "pass"}),
        }))
    });
    let cases: Value = (0..3).map(|n| json!({"input": {"n": n}})).collect();
    place.write("w.yaml", chain("w", &["a"]));
    for votes in [1, 3] {
        let scorers = json!([{"judge": "It is {{ large }}", "votes": votes}]);
        place.write("w.cases.yaml", json!({"scorers": scorers, "cases": cases}));
        let found = &report(&place, "w.yaml").await["candidate"];
        expect(&found["summary"], json!({"passed": 1, "failed": 1, "unscored": 1, "pass_rate": 0.5}));
        expect(found, json!({"cases.0.trials.0.faults": ["the judge says: It is {{ large }}"]}));
    }
    assert_eq!(provider.roles().iter().filter(|role| *role == "a").count(), 3);
}

const GRADER: &str = r#"
import json, sys
print(json.dumps({"protocol": 1, "functions": ["grade"]}), flush=True)
for line in sys.stdin:
    result = json.loads(line)["input"]["result"]
    print(json.dumps({"output": [0.25, {"score": 0.75}, "good"][result]}), flush=True)
"#;

#[tokio::test]
async fn a_function_grades_and_one_that_is_missing_ends_the_command() {
    let mut place = Place::new();
    let _provider = echoing(&mut place).await;
    place.write("w.cases.yaml", echoes(3)).write("s.yaml", "[{function: grade}]").write("grader.py", GRADER);
    place.quorate("eval w.yaml --scorers s.yaml").await.exits(2).says("a scorer cannot be run");
    place.set("QUORATE_FUNCTIONS", "grader.py");
    let wanted = json!({"passed": 1, "failed": 1, "unscored": 1, "scorers.0.mean_grade": 0.5});
    expect(&report(&place, "w.yaml --scorers s.yaml").await["candidate"]["summary"], wanted);
}
