//! What scorers and people have made of runs' results.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use quorate_runtime::Runtime;
use quorate_scoring::{Agreement, Interval, Verdicts};
use quorate_wire::{
    About, Admission, Answer, Code, Feedback, Key, Outcome, Rating, Run, RunId, ScoreSums, ScoreSumsQuestion,
    ScorerSums, StoredScore, from_millionths, timestamp,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::{Approver, Reader, StarterOrReader, for_pages};
use super::parameters::{LabelQuery, VisitorHeader};
use super::request::{Given, Id, Labelled, fields, history, time};
use super::{ApiError, JsonReply, Result, Routes};
use crate::views::unknown_run;

const LONGEST_COMMENT: usize = 2000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(for_pages(routes!(give_feedback)))
        .routes(routes!(review))
        .routes(routes!(of_run))
        .routes(routes!(families))
        .routes(routes!(of_workflow))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Opinion {
    rating: Rating,
    #[schema(max_length = 2000)]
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

/// Say whether an ended run's result was good. It replaces the caller's earlier feedback
///
/// Without the scope `read`, it must be the caller's own run.
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/feedback", operation_id = "giveFeedback",
    extensions(("x-scope" = json!("trigger or read"))),
    params(VisitorHeader),
    request_body = inline(Opinion),
    responses((status = 204)),
)]
async fn give_feedback(caller: StarterOrReader, Id(id): Id, headers: HeaderMap, body: Body) -> Result<StatusCode> {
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

/// Give an ended run its review, which scorers are compared with. It replaces any earlier one
#[utoipa::path(
    post, path = "/v1/runs/{run_id}/review", operation_id = "review", extensions(("x-scope" = json!("approve"))),
    request_body = inline(Opinion),
    responses((status = 204)),
)]
async fn review(caller: Approver, Id(id): Id, Given(opinion): Given<Opinion>) -> Result<StatusCode> {
    let run = run_of(&caller.runtime, &id).await?;
    store(&caller.runtime, &run, None, caller.owner.clone().unwrap_or_default(), opinion).await
}

#[derive(Serialize, ToSchema)]
struct RunScores {
    scoring_run_id: Option<String>,
    scores: Vec<Score>,
    review: Option<ShownFeedback>,
    feedback: Vec<ShownFeedback>,
}

#[derive(Serialize, ToSchema)]
struct Score {
    scorer: String,
    /// Null if the scorer could not tell.
    passed: Option<bool>,
    grade: Option<f64>,
    reason: String,
}

fn shown_score(StoredScore { scorer, passed, grade, reason, .. }: StoredScore) -> Score {
    Score { scorer, passed, grade: grade.map(from_millionths), reason }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Feedback)]
struct ShownFeedback {
    rating: Rating,
    comment: String,
    by: Option<String>,
    at: String,
}

fn shown_feedback(feedback: Feedback) -> ShownFeedback {
    ShownFeedback {
        rating: feedback.rating(),
        comment: feedback.comment,
        by: Some(feedback.by).filter(|name| !name.is_empty()),
        at: timestamp(feedback.at_ms),
    }
}

/// A run's scores, its review and its latest feedback
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/scores", operation_id = "getRunScores", extensions(("x-scope" = json!("read"))),
    responses((status = 200, body = RunScores)),
)]
async fn of_run(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply<RunScores> {
    run_of(&runtime, &id).await?;
    let Answer { scores, feedback, .. } = runtime.archive.ask_ledger(About::ScoredRun(id)).await?;
    let (review, feedback): (Vec<_>, Vec<_>) = feedback.into_iter().partition(Feedback::is_review);
    Ok(Json(RunScores {
        scoring_run_id: scores.first().map(|score| score.scoring.to_string()),
        scores: scores.into_iter().map(shown_score).collect(),
        review: review.into_iter().next().map(shown_feedback),
        feedback: feedback.into_iter().map(shown_feedback).collect(),
    }))
}

/// The figures of each family that the run's contract names in `requires_observability_families`
#[utoipa::path(
    get, path = "/v1/runs/{run_id}/families", operation_id = "getFamilies", extensions(("x-scope" = json!("read"))),
    responses((status = 200, description = "By family. One is null until there is something to tell", body = Object)),
)]
async fn families(Reader { runtime, .. }: Reader, Id(id): Id) -> JsonReply {
    let history = history(&runtime, &id).await?;
    let plan = runtime.registry.plan_of(&history.admission.run).await?;
    let ledger = runtime.archive.ask_ledger(About::ScoredRun(id)).await?;
    Ok(Json(crate::views::families(&plan, &history, &ledger)))
}

#[derive(Serialize, ToSchema)]
struct Versions {
    /// The highest first.
    versions: Vec<VersionScores>,
}

#[derive(Serialize, ToSchema)]
struct VersionScores {
    version: String,
    scorers: Vec<ShownScorer>,
    feedback: FeedbackCounts,
    reviews: ReviewCounts,
}

#[derive(Serialize, ToSchema)]
struct FeedbackCounts {
    good: u64,
    bad: u64,
}

#[derive(Serialize, ToSchema)]
struct ReviewCounts {
    good: u64,
    bad: u64,
    awaited: u64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ScorerSums)]
struct ShownScorer {
    name: String,
    passed: u64,
    failed: u64,
    unscored: u64,
    pass_rate: Option<f64>,
    interval: Option<Interval>,
    mean_grade: Option<f64>,
    agreement: Option<Agreement>,
}

fn shown_scorer(sums: ScorerSums) -> ShownScorer {
    let ScorerSums { passed, failed, passed_and_good, passed_but_bad, failed_but_good, failed_and_bad, .. } = sums;
    let scored = passed + failed;
    ShownScorer {
        name: sums.scorer,
        passed,
        failed,
        unscored: sums.unscored,
        pass_rate: (scored > 0).then(|| passed as f64 / scored as f64),
        interval: Interval::of_count(passed, scored),
        mean_grade: sums.total_grade.checked_div(sums.graded).map(from_millionths),
        agreement: Verdicts { passed_and_good, passed_but_bad, failed_but_good, failed_and_bad }.agreement(),
    }
}

fn shown_version(mut sums: ScoreSums) -> VersionScores {
    sums.scorers.sort_by(|one, other| one.scorer.cmp(&other.scorer));
    VersionScores {
        version: sums.version,
        scorers: sums.scorers.into_iter().map(shown_scorer).collect(),
        feedback: FeedbackCounts { good: sums.good_feedback, bad: sums.bad_feedback },
        reviews: ReviewCounts { good: sums.good_reviews, bad: sums.bad_reviews, awaited: sums.awaited_reviews },
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Span {
    /// A time, a date, or how long ago, such as `2h`.
    since: Option<String>,
    until: Option<String>,
}

/// The sums of a workflow's scores, feedback and reviews
#[utoipa::path(
    get, path = "/v1/workflows/{workflow_id}/scores", operation_id = "getScores",
    extensions(("x-scope" = json!("read"))),
    params(Span, LabelQuery),
    responses((status = 200, body = inline(Versions))),
)]
async fn of_workflow(
    caller: Reader,
    Path(id): Path<String>,
    Labelled(labels, span): Labelled<Span>,
) -> JsonReply<Versions> {
    let question = ScoreSumsQuestion {
        workflow_id: caller.runtime.registry.entry(&id).await??.workflow_id,
        labels: caller.labels_to_find(labels)?,
        since_ms: time("since", span.since)?,
        until_ms: time("until", span.until)?,
    };
    let mut versions = caller.runtime.archive.ask_ledger(About::ScoreSums(question)).await?.score_sums;
    versions.sort_by_cached_key(|sums| std::cmp::Reverse(semver::Version::parse(&sums.version).ok()));
    Ok(Json(Versions { versions: versions.into_iter().map(shown_version).collect() }))
}
