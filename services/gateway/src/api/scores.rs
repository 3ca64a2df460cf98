//! What scorers and people have made of runs' results.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use quorate_runtime::Runtime;
use quorate_scoring::{Interval, Verdicts};
use quorate_wire::{
    About, Admission, Answer, Code, Feedback, Key, Outcome, Run, RunId, ScoreSums, ScoreSumsQuestion, ScorerSums,
    StoredScore, from_millionths, timestamp,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Approver, Reader, StarterOrReader};
use super::request::{Given, Id, Labelled, fields, history, time};
use super::{ApiError, JsonReply, Result};
use crate::views::unknown_run;

const LONGEST_COMMENT: usize = 2000;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Rating {
    Good,
    Bad,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opinion {
    rating: Rating,
    comment: Option<String>,
}

async fn run_of(runtime: &Runtime, id: &RunId) -> Result<Run> {
    let admission = runtime.journal.read_archived::<Admission>(id, &Key::Admission).await?;
    Ok(admission.ok_or_else(|| unknown_run(id))?.run)
}

/// Without a `giver`, it is the run's review.
async fn store(
    runtime: &Runtime,
    run: &Run,
    giver: Option<String>,
    by: String,
    opinion: Opinion,
) -> Result<StatusCode> {
    let comment = opinion.comment.unwrap_or_default();
    if comment.chars().count() > LONGEST_COMMENT {
        return Err(ApiError::invalid(format!("a comment has at most {LONGEST_COMMENT} characters")));
    }
    match runtime.journal.read_archived::<Outcome>(&run.id, &Key::Outcome).await? {
        None => return Err(ApiError::of(Code::RunOpen, "the run has not ended")),
        Some(outcome) if outcome.erasure.is_some() => {
            return Err(ApiError::of(Code::RecordsGone, "the run was erased"));
        }
        Some(_) => {}
    }
    let feedback = Feedback {
        run: run.id.clone(),
        run_started_at_ms: run.started_at_ms,
        giver,
        by,
        is_good: opinion.rating == Rating::Good,
        comment,
        at_ms: runtime.now_ms(),
    };
    runtime.archive.ask_ledger(About::Feedback(feedback)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn give_feedback(caller: StarterOrReader, Id(id): Id, headers: HeaderMap, body: Body) -> Result<StatusCode> {
    let run = run_of(&caller.runtime, &id).await?;
    caller.check_may_follow(&run, &headers)?;
    let opinion = fields(caller.body(body).await?)?;
    let responder = caller.responder(&headers)?;
    // A visitor counts only for their own run, or one key could speak as any number of them.
    let giver = match responder.visitor.filter(|visitor| run.visitor.as_ref() == Some(visitor)) {
        Some(visitor) => format!("visitor {visitor}"),
        None => format!("name {}", responder.name),
    };
    store(&caller.runtime, &run, Some(giver), responder.name, opinion).await
}

pub async fn review(caller: Approver, Id(id): Id, Given(opinion): Given<Opinion>) -> Result<StatusCode> {
    let run = run_of(&caller.runtime, &id).await?;
    store(&caller.runtime, &run, None, caller.owner.clone().unwrap_or_default(), opinion).await
}

fn shown_score(score: &StoredScore) -> Value {
    json!({"scorer": score.scorer, "passed": score.passed, "grade": score.grade.map(from_millionths), "reason": score.reason})
}

fn shown_feedback(feedback: &Feedback) -> Value {
    json!({
        "rating": if feedback.is_good { "good" } else { "bad" },
        "comment": feedback.comment,
        "by": Some(&feedback.by).filter(|name| !name.is_empty()),
        "at": timestamp(feedback.at_ms),
    })
}

pub async fn of_run(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    run_of(&runtime, &id).await?;
    let Answer { scores, feedback, .. } = runtime.archive.ask_ledger(About::ScoredRun(id)).await?;
    let (review, feedback): (Vec<_>, Vec<_>) = feedback.iter().partition(|feedback| feedback.giver.is_none());
    Ok(Json(json!({
        "scoring_run_id": scores.first().map(|score| &score.scoring.value),
        "scores": scores.iter().map(shown_score).collect::<Value>(),
        "review": review.into_iter().next().map(shown_feedback),
        "feedback": feedback.into_iter().map(shown_feedback).collect::<Value>(),
    })))
}

pub async fn families(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    let history = history(&runtime, &id).await?;
    let plan = runtime.registry.plan_of(&history.admission.run).await?;
    let ledger = runtime.archive.ask_ledger(About::ScoredRun(id)).await?;
    Ok(Json(crate::views::families(&plan, &history, &ledger)))
}

fn shown_scorer(sums: &ScorerSums) -> Value {
    let ScorerSums { passed, failed, passed_and_good, passed_but_bad, failed_but_good, failed_and_bad, .. } = *sums;
    let scored = passed + failed;
    json!({
        "name": sums.scorer,
        "passed": passed,
        "failed": failed,
        "unscored": sums.unscored,
        "pass_rate": (scored > 0).then(|| passed as f64 / scored as f64),
        "interval": Interval::of_count(passed, scored),
        "mean_grade": sums.total_grade.checked_div(sums.graded).map(from_millionths),
        "agreement": Verdicts { passed_and_good, passed_but_bad, failed_but_good, failed_and_bad }.agreement(),
    })
}

fn shown_version(sums: &mut ScoreSums) -> Value {
    sums.scorers.sort_by(|one, other| one.scorer.cmp(&other.scorer));
    json!({
        "version": sums.version,
        "scorers": sums.scorers.iter().map(shown_scorer).collect::<Value>(),
        "feedback": {"good": sums.good_feedback, "bad": sums.bad_feedback},
        "reviews": {"good": sums.good_reviews, "bad": sums.bad_reviews, "awaited": sums.awaited_reviews},
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    since: Option<String>,
    until: Option<String>,
}

pub async fn of_workflow(caller: Reader, Path(id): Path<String>, Labelled(labels, span): Labelled<Span>) -> JsonReply {
    let question = ScoreSumsQuestion {
        workflow_id: caller.runtime.registry.entry(&id).await??.workflow_id,
        labels: caller.labels_to_find(labels)?,
        since_ms: time("since", span.since)?,
        until_ms: time("until", span.until)?,
    };
    let mut versions = caller.runtime.archive.ask_ledger(About::ScoreSums(question)).await?.score_sums;
    versions.sort_by_cached_key(|sums| std::cmp::Reverse(semver::Version::parse(&sums.version).ok()));
    Ok(Json(json!({"versions": versions.iter_mut().map(shown_version).collect::<Value>()})))
}
