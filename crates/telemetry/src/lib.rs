//! Metrics, traces and log lines. They hold ids, names, counts, times and codes, and never a value or a message.
//! Only an operator who asks for them gets prompts and answers, in spans.
//!
//! This crate is internal to the `quorate` binary: its Rust interface may change in any release.

mod gen_ai;
mod metrics;
mod traces;

use quorate_runtime::{Observer, OutsideCall};
use quorate_wire::{Body, Ending, Key, Run};

pub use metrics::Metrics;
use traces::Traces;

pub struct Telemetry {
    pub metrics: Metrics,
    traces: Option<Traces>,
}

impl Telemetry {
    /// Traces are sent if OpenTelemetry's own variables name an endpoint. It blocks, briefly.
    pub fn start(service: &str) -> Result<Self, String> {
        Ok(Self { metrics: Metrics::default(), traces: Traces::start(service)? })
    }

    /// Sends the spans that are left. It blocks.
    pub fn flush(&self) {
        self.traces.iter().for_each(Traces::flush);
    }
}

fn code(ending: &Ending) -> Option<&str> {
    ending.errors.first().map(|error| &*error.code)
}

fn log(run: &Run, key: &Key, record: &Body) {
    let run_id = &run.id.value;
    let workflow_id = &run.workflow_id;
    let correlation_id = &run.correlation_id;
    let trace_id = run.trace_id();
    match (key, record) {
        (_, Body::Admission(_)) => tracing::debug!(run_id, workflow_id, correlation_id, trace_id, "a run started"),
        (Key::Verdict { step, attempt }, Body::Verdict(verdict)) => {
            let status = verdict.ending.status().name();
            let code = code(&verdict.ending);
            tracing::debug!(run_id, workflow_id, correlation_id, trace_id, %step, attempt, status, code, "a step ended")
        }
        (_, Body::Outcome(outcome)) => {
            let status = outcome.ending.status().name();
            let code = code(&outcome.ending);
            tracing::info!(run_id, workflow_id, correlation_id, trace_id, status, code, "a run ended")
        }
        _ => {}
    }
}

impl Observer for Telemetry {
    fn committed(&self, run: &Run, key: &Key, record: &Body) {
        log(run, key, record);
        self.metrics.committed(run, record);
        self.traces.iter().for_each(|traces| traces.committed(run, key, record));
    }

    fn called(&self, call: OutsideCall) {
        self.metrics.called(&call);
        self.traces.iter().for_each(|traces| traces.called(&call));
    }
}
