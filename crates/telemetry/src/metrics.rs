//! Prometheus metrics. A process counts what it did itself. The fleet's gauges are read from the servers at each scrape.

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder};
use quorate_runtime::{Callee, ModelExchange, OutsideCall, Queue};
use quorate_wire::{Body, Run};

/// From a stubbed step to a run that waits a day for its approval.
const SECONDS: [f64; 14] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0, 3600.0, 86_400.0];

pub struct Metrics {
    registry: Registry,
    runs_started: CounterVec,
    runs: HistogramVec,
    steps: HistogramVec,
    retries: CounterVec,
    model_calls: CounterVec,
    tokens: CounterVec,
    cost: CounterVec,
    tool_calls: CounterVec,
}

fn registered<T: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<T>) -> T {
    made.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it)).expect("its names are valid and its own")
}

fn named(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("quorate")
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| registered(&registry, CounterVec::new(named(name, help), labels));
        let histogram = |name, help, labels: &[&str]| {
            let options = HistogramOpts::from(named(name, help)).buckets(SECONDS.into());
            registered(&registry, HistogramVec::new(options, labels))
        };
        Self {
            runs_started: counter("runs_started_total", "Runs admitted.", &["workflow"]),
            runs: histogram("run_duration_seconds", "From a run's admission to its outcome.", &["workflow", "status"]),
            steps: histogram(
                "step_duration_seconds",
                "From reaching a step to its result, through queueing and retries.",
                &["workflow", "step", "status"],
            ),
            retries: counter("step_retries_total", "Attempts that failed and are retried.", &["workflow", "step"]),
            model_calls: counter("model_calls_total", "Calls to models.", &["workflow", "model", "result"]),
            tokens: counter("tokens_total", "Tokens into and out of models.", &["workflow", "model", "direction"]),
            cost: counter("cost_total", "What calls cost, in the unit of the models' prices.", &["workflow", "model"]),
            tool_calls: counter("tool_calls_total", "Tries of calls to tools.", &["workflow", "tool", "result"]),
            registry,
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

    pub(crate) fn committed(&self, run: &Run, record: &Body) {
        let workflow = &*run.workflow_id;
        let seconds = |from: u64, to: u64| to.saturating_sub(from) as f64 / 1e3;
        match record {
            Body::Admission(_) => self.runs_started.with_label_values(&[workflow]).inc(),
            Body::Verdict(it) if it.retry_at_ms.is_some() => {
                self.retries.with_label_values(&[workflow, &it.step_id]).inc()
            }
            Body::Verdict(it) => {
                let labels = [workflow, &it.step_id, it.ending.status().name()];
                self.steps.with_label_values(&labels).observe(seconds(it.reached_at_ms, it.at_ms))
            }
            Body::Outcome(it) => self
                .runs
                .with_label_values(&[workflow, it.ending.status().name()])
                .observe(seconds(run.started_at_ms, it.at_ms)),
            _ => {}
        }
    }

    pub(crate) fn called(&self, call: &OutsideCall) {
        let workflow = &*call.run.workflow_id;
        let result = if call.error_code.is_some() { "error" } else { "ok" };
        match call.callee {
            Callee::Tool(tool, _) => self.tool_calls.with_label_values(&[workflow, tool, result]).inc(),
            Callee::Model(ModelExchange { name, usage, .. }) => {
                self.model_calls.with_label_values(&[workflow, name, result]).inc();
                self.tokens.with_label_values(&[workflow, name, "input"]).inc_by(usage.input_tokens as f64);
                self.tokens.with_label_values(&[workflow, name, "output"]).inc_by(usage.output_tokens as f64);
                if let Some(cost) = usage.cost {
                    self.cost.with_label_values(&[workflow, name]).inc_by(quorate_wire::from_millionths(cost));
                }
            }
        }
    }

    /// Prometheus' text format. `letters` are counted by workflow, and `checks` are those of `/ready`.
    pub fn render(
        &self,
        queues: &[Queue],
        letters: impl IntoIterator<Item = (String, u64)>,
        barriers: Option<u64>,
        checks: &[(&str, bool)],
    ) -> String {
        let fleet = Registry::new();
        let gauge = |name, help, labels: &[&str]| registered(&fleet, GaugeVec::new(named(name, help), labels));
        let depth = gauge("queue_depth", "Steps that are waiting or running.", &["queue"]);
        let age = gauge("queue_oldest_age_seconds", "The age of the oldest of them.", &["queue"]);
        for queue in queues {
            depth.with_label_values(&[&queue.name]).set(queue.depth as f64);
            age.with_label_values(&[&queue.name]).set(queue.oldest_ms as f64 / 1e3);
        }
        let dead = gauge("dead_letters", "Open dead letters.", &["workflow"]);
        letters.into_iter().for_each(|(workflow, count)| dead.with_label_values(&[workflow]).set(count as f64));
        if let Some(count) = barriers {
            gauge("open_barriers", "Joins and votes that have not decided.", &[])
                .with_label_values::<&str>(&[])
                .set(count as f64);
        }
        let ready = gauge("ready", "Whether this process passes one of the checks of /ready.", &["check"]);
        checks.iter().for_each(|(check, passes)| ready.with_label_values(&[check]).set(u8::from(*passes).into()));
        TextEncoder::new().encode_to_string(&[self.registry.gather(), fleet.gather()].concat()).unwrap_or_default()
    }
}
