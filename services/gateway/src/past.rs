//! Ended runs as material for evaluations: whole, for a trial, or as a case.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message as _;
use quorate_plan::Plan;
use quorate_runtime::{History, Refusable, Runtime};
use quorate_wire::{Body, Code, Content, Decided, Error, FORMAT, HoldsData, Key, Part, Record, RunId, WaitKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

/// A run's plan and records, without its claims and transcripts.
#[derive(Serialize, Deserialize)]
pub struct PackedRun {
    plan: String,
    /// Each key, with its record in base64.
    records: Vec<(String, String)>,
    blobs: BTreeMap<String, String>,
}

fn is_needed(key: &Key) -> bool {
    match key {
        Key::Part(part, ..) => [Part::Intent, Part::Receipt, Part::Wait, Part::Response].contains(part),
        Key::Admission | Key::Verdict { .. } | Key::Call(_) | Key::Opening(_) | Key::Outcome => true,
        _ => false,
    }
}

pub fn children_of(history: &History) -> impl Iterator<Item = &RunId> {
    history
        .records
        .iter()
        .filter_map(|(_, body)| if let Body::ChildCall(call) = body { Some(&call.child) } else { None })
}

pub(crate) fn check_is_past(history: &History) -> Result<(), Error> {
    match history.outcome() {
        None => Err(Error::fatal(Code::RunOpen, "the run has not ended")),
        Some(outcome) if outcome.erasure.is_some() || outcome.is_recovered() => {
            Err(Error::fatal(Code::RecordsGone, "its records were erased or lost"))
        }
        Some(_) => Ok(()),
    }
}

impl PackedRun {
    pub(crate) fn of(plan: &Plan, history: &History) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut packed = Self { plan: text(&plan.to_bytes()), records: Vec::new(), blobs: BTreeMap::new() };
        for (key, body) in history.records.iter().filter(|(key, _)| is_needed(key)) {
            for data in body.data() {
                let Some(digest) = data.blob() else { continue };
                packed.blobs.entry(digest.to_owned()).or_insert_with(|| text(data.json()));
            }
            let record = Record { format: FORMAT, body: Some(body.clone()), ..Record::default() };
            packed.records.push((key.to_string(), STANDARD.encode(record.encode_to_vec())));
        }
        packed
    }

    /// `None` if another release has packed it in another form.
    pub fn unpack(self) -> Option<(Plan, History)> {
        let blobs: BTreeMap<_, _> =
            self.blobs.into_iter().map(|(digest, it)| (digest, Content::new(it.into()))).collect();
        let mut records = Vec::new();
        for (key, record) in self.records {
            let (_, body) = Record::read(STANDARD.decode(record).ok()?.into()).ok()?;
            for data in body.data() {
                let Some(digest) = data.blob() else { continue };
                data.fill(blobs.get(digest)?.clone());
            }
            records.push((Key::parse(&key)?, body));
        }
        let admission = records.iter().find(|(key, _)| *key == Key::Admission)?.1.clone().try_into().ok()?;
        Some((Plan::from_bytes(self.plan.as_bytes()).ok()?, History { admission, records }))
    }
}

/// Its writes, and the last word of an approver.
fn add_stubs(history: &History, stubs: &mut Map<String, Value>) {
    for (_, write) in quorate_flow::effects(&history.records) {
        let reply = write.receipt.and_then(|receipt| receipt.output).map(|output| output.value().clone());
        stubs.entry(write.intent.tool).or_insert(json!({"output": reply}));
    }
    for (_, body) in &history.records {
        if let Body::Response(response) = body
            && response.kind() == WaitKind::Approval
        {
            let word = if response.decision() == Decided::Yes { "approve" } else { "reject" };
            stubs.insert("approval:*".to_owned(), json!({"output": word}));
        }
    }
}

/// A case that expects what the run gave.
pub(crate) async fn as_case(runtime: &Runtime, history: &History) -> Refusable<RecordedCase> {
    if let Err(refusal) = check_is_past(history) {
        return Ok(Err(refusal));
    }
    let mut stubs = Map::new();
    add_stubs(history, &mut stubs);
    let mut unread: Vec<RunId> = children_of(history).cloned().collect();
    while let Some(child) = unread.pop() {
        let Some(child) = runtime.journal.history_to_show(&child).await? else { continue };
        add_stubs(&child, &mut stubs);
        unread.extend(children_of(&child).cloned());
    }
    let result = history.outcome().and_then(|outcome| outcome.ending.output.as_ref()).map(|output| output.value());
    Ok(Ok(RecordedCase {
        name: history.admission.run.id.to_string(),
        input: history.admission.input.value().clone(),
        stubs,
        expect: json!({"status": history.state(), "result": result}),
    }))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RecordedCase {
    name: String,
    input: Value,
    /// For the run's writes and approvals.
    #[schema(value_type = Object)]
    stubs: Map<String, Value>,
    #[schema(value_type = Object)]
    expect: Value,
}
