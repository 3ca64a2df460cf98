//! Scores in production, feedback and reviews.

use serde_json::{Value, json};

use crate::support::*;

const PRIVATE: &str = "lives-at-9-elm-street";

fn scored(scorers: Value, sample_rate: f64) -> Value {
    let output = json!({"emitted_events": ["response_finalized"], "review_sample_rate": 1});
    let more = json!({"scoring": {"sample_rate": sample_rate, "scorers": scorers}, "output_contract": output});
    merged(chain("w", &["a"]), merged(more, json!({"labels": {"tenant": "'acme'"}})))
}

/// The agent repeats `say`. A judge passes `kind`, and is out of order for the rubric `broken`.
fn answer(fleet: &Fleet) {
    fleet.provider.rule(|request| {
        let input = request.input();
        Some(match input["rubric"].as_str() {
            None => Reply::text(json!({"said": input["say"]})),
            Some("broken") => Reply::error(400),
            Some(_) => {
                let vote = if input["result"].to_string().contains("kind") { "pass" } else { "fail" };
                Reply::text(json!({"reason": format!("it says {}", input["result"]), "vote": vote}))
            }
        })
    });
}

async fn scores_of(http: &Http, run: &str) -> Value {
    let path = format!("/v1/runs/{run}/scores");
    until("its scores", async || http.get(&path).await.is(200)["scores"] != json!([])).await;
    http.get(&path).await.is(200)
}

async fn scores_reviews_and_feedback_are_kept_until_erased(mut fleet: Fleet) {
    let http = fleet.open_api("").await;
    answer(&fleet);
    let scorers = json!([
        {"name": "a-check", "contains": "kind", "step": "a", "path": "result.said"},
        {"name": "b-judge", "judge": "It is kind."},
        {"name": "c-panel", "judge": "It is kind.", "votes": 3},
        {"name": "d-down", "judge": "broken"},
        {"name": "e-missing", "judge": "It is kind.", "path": "result.none"},
    ]);
    fleet.deploy(&scored(scorers, 1.0)).await;
    let mut runs = Vec::new();
    for say in ["kind", "unkind", PRIVATE] {
        runs.push(fleet.trigger("w", json!({"say": say})).await);
        scores_of(&http, runs.last().unwrap()).await;
    }
    let last = scores_of(&http, &runs[2]).await;
    let passed: Value = last["scores"].as_array().unwrap().iter().map(|score| score["passed"].clone()).collect();
    assert_eq!(passed, json!([false, false, false, null, false]));
    assert!(last["scores"][2]["reason"].as_str().unwrap().contains(PRIVATE), "{last}");
    assert_eq!(fleet.letters().await, [Value::Null; 0]);

    let awaited = async || http.get("/v1/runs?awaits_review=true").await.is(200)["runs"].as_array().unwrap().len();
    assert_eq!(awaited().await, 3);
    for (run, rating) in [(&runs[0], "bad"), (&runs[0], "good"), (&runs[1], "bad")] {
        assert_eq!(http.post(&format!("/v1/runs/{run}/review"), json!({"rating": rating})).await.status, 204);
    }
    assert_eq!(awaited().await, 1);
    let feedback = format!("/v1/runs/{}/feedback", runs[2]);
    for rating in ["good", "bad"] {
        assert_eq!(http.post(&feedback, json!({"rating": rating, "comment": PRIVATE})).await.status, 204);
    }
    http.post(&feedback, json!({"rating": "fine"})).await.is(400);
    let sums = fleet.quorate("scores w --label tenant=acme --since 1h --json").await.exits(0).value();
    expect(&sums, json!({"feedback": {"good": 0, "bad": 1}, "reviews": {"good": 1, "bad": 1, "awaited": 1}}));
    expect(&sums["scorers"][1], json!({"name": "b-judge", "passed": 2, "failed": 1, "agreement.rate": 0.5}));
    expect(&sums["scorers"][1], json!({"agreement.passed_but_bad": 1, "agreement.kappa": 0.0}));
    expect(&sums["scorers"][3], json!({"unscored": 3, "pass_rate": null, "agreement": null}));
    fleet.quorate("scores w").await.exits(0).says("50% (9 to 91)");
    fleet.quorate("scores w --label tenant=other").await.exits(0).says("no run has been scored");

    fleet.quorate(&format!("erase {} --yes --as privacy", runs[2])).await.exits(0);
    let erased = http.get(&format!("/v1/runs/{}/scores", runs[2])).await.is(200);
    assert!(!erased.to_string().contains(PRIVATE), "{erased}");
    let scoring = fleet.show(erased["scoring_run_id"].as_str().unwrap()).await;
    assert!(!scoring.to_string().contains(PRIVATE), "{scoring}");
    http.post(&feedback, json!({"rating": "bad"})).await.refuses(410, "RECORDS_GONE");
    assert_eq!(awaited().await, 0);
}

#[tokio::test]
async fn scores_reviews_and_feedback_on_sqlite() {
    scores_reviews_and_feedback_are_kept_until_erased(Fleet::new().await).await;
}

#[tokio::test]
async fn scores_reviews_and_feedback_on_postgres() {
    let (mut fleet, postgres) = tokio::join!(Fleet::new(), Postgres::start());
    fleet.place.set("QUORATE_DATABASE_URL", postgres.url());
    scores_reviews_and_feedback_are_kept_until_erased(fleet).await;
}

#[tokio::test]
async fn feedback_is_for_ones_own_run_and_a_review_needs_its_scope() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    answer(&fleet);
    fleet.deploy(&scored(json!([{"contains": "kind"}]), 0.0)).await;
    let (app, _) = fleet.with_key(&http, "app --scope trigger").await;
    let (other, _) = fleet.with_key(&http, "other --scope trigger").await;
    let (stranger, _) = fleet.with_key(&http, "stranger --scope read,approve --tenant other").await;
    let run = app.post("/v1/workflows/w/runs?wait=true", json!({"say": "kind"})).await.run(200);
    let good = json!({"rating": "good"});
    assert_eq!(app.post(&format!("{run}/feedback"), &good).await.status, 204);
    other.post(&format!("{run}/feedback"), &good).await.refuses(403, "FORBIDDEN");
    app.post(&format!("{run}/review"), &good).await.refuses(403, "FORBIDDEN");
    stranger.post(&format!("{run}/review"), &good).await.refuses(404, "UNKNOWN_RUN");
    assert_eq!(stranger.get("/v1/workflows/w/scores").await.is(200), json!({"versions": []}));
    expect(&fleet.quorate("scores w --json").await.value(), json!({"scorers": [], "feedback.good": 1}));
}

#[tokio::test]
async fn a_local_run_calls_no_judge_and_a_faulty_scorer_is_refused() {
    let mut place = Place::new();
    let provider = Provider::serve(&mut place).await;
    let envelope =
        place.run(scored(json!([{"judge": "It is kind."}]), 1.0), json!({}), json!({"a": says(json!(1))})).await;
    assert_eq!((&envelope["status"], provider.requests().len()), (&json!("success"), 0));
    for (scorers, rate, fault) in [
        (json!([{"contains": "a"}]), 5.0, "no share"),
        (json!([{"contains": "a"}, {"contains": "b"}]), 1.0, "give each a `name`"),
        (json!([{"contains": "a", "step": "b"}]), 1.0, "there is no step `b`"),
        (json!([{"luck": true}]), 1.0, "exactly one of the keys"),
    ] {
        place.write("w.yaml", scored(scorers, rate)).quorate("validate w.yaml").await.exits(2).says(fault);
    }
}
