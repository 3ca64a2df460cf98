//! One trace for each run. A span is made when its record is committed, and its id is derived, so no process has to
//! stay alive for the length of a run, and none has to pass on more than the run's `traceparent`.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, IdGenerator, RandomIdGenerator, SpanData, SpanProcessor};
use quorate_runtime::{Callee, OutsideCall};
use quorate_wire::{Body, Ending, Instance, Key, Run, RunId};

use crate::gen_ai::{self, provider_name, text, tokens};

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];

const CAPTURE_CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

pub struct Traces {
    processor: BatchSpanProcessor,
    captures_content: bool,
}

struct Span<'a> {
    id: SpanId,
    parent: SpanId,
    name: String,
    kind: SpanKind,
    during: (SystemTime, SystemTime),
    attributes: Vec<KeyValue>,
    error_code: Option<&'a str>,
}

fn time(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

fn span_in(traceparent: &str) -> SpanId {
    traceparent.split('-').nth(2).and_then(|hex| SpanId::from_hex(hex).ok()).unwrap_or(SpanId::INVALID)
}

/// The one that the run's events name, if its trigger named none.
fn root_of(run: &RunId) -> SpanId {
    span_in(&run.traceparent())
}

fn span_of(run: &Run, key: &Key) -> SpanId {
    SpanId::from_hex(&run.span_id(key)).unwrap_or(SpanId::INVALID)
}

fn step_span(run: &Run, step: &Instance, attempt: u32) -> SpanId {
    span_of(run, &Key::Verdict { step: step.clone(), attempt })
}

fn failure(ending: &Ending) -> Option<&str> {
    (!ending.status().has_result()).then(|| crate::code(ending).unwrap_or(ending.status().name()))
}

fn span_of_record<'a>(run: &Run, key: &Key, record: &'a Body) -> Option<Span<'a>> {
    let within_run = |name: String, from_ms, to_ms, ending: Option<&'a Ending>| Span {
        id: span_of(run, key),
        parent: root_of(&run.id),
        name,
        kind: SpanKind::Internal,
        during: (time(from_ms), time(to_ms)),
        attributes: ending.map(|ending| text("quorate.status", ending.status().name())).into_iter().collect(),
        error_code: ending.and_then(failure),
    };
    Some(match (key, record) {
        (_, Body::Admission(_)) => within_run("admit".to_owned(), run.started_at_ms, run.started_at_ms, None),
        (Key::Decision(barrier), Body::Decision(it)) => {
            within_run(format!("decide {}", barrier.id()), it.at_ms, it.at_ms, Some(&it.ending))
        }
        (Key::Verdict { step, attempt }, Body::Verdict(it)) => {
            let mut span = within_run(
                format!("step {}", it.step_id),
                it.due_at_ms.unwrap_or(it.reached_at_ms).min(it.at_ms),
                it.at_ms,
                Some(&it.ending),
            );
            span.attributes.extend([text("quorate.step", step), KeyValue::new("quorate.attempt", i64::from(*attempt))]);
            if let Some(agent) = &it.agent {
                span.name = format!("invoke_agent {}", agent.id);
                span.attributes
                    .extend([text("gen_ai.operation.name", "invoke_agent"), text("gen_ai.agent.name", &agent.id)]);
                span.attributes
                    .extend([text("gen_ai.agent.id", &agent.id), text("gen_ai.agent.version", &agent.version)]);
                span.attributes.extend(tokens(it.usage));
                // A stub or a function has no provider, and the conventions demand one.
                let model = it.model.as_deref().and_then(|model| model.split_once('/'));
                span.attributes.push(provider_name(model.map_or("quorate", |it| it.0)));
                span.attributes.extend(model.map(|it| text("gen_ai.request.model", it.1)));
            }
            span
        }
        (_, Body::Outcome(it)) => {
            let name = format!("invoke_workflow {}", run.workflow_id);
            let mut span = within_run(name, run.started_at_ms, it.at_ms, Some(&it.ending));
            let above = run.parent.as_ref().map_or_else(|| span_in(&run.traceparent), |parent| root_of(&parent.run));
            span.id = root_of(&run.id);
            span.parent = if above == span.id { SpanId::INVALID } else { above };
            span.attributes.extend([
                text("gen_ai.operation.name", "invoke_workflow"),
                text("gen_ai.workflow.name", &run.workflow_id),
            ]);
            span
        }
        _ => return None,
    })
}

impl Traces {
    pub fn start(service: &str) -> Result<Option<Self>, String> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if !ENDPOINTS.into_iter().any(is_set) {
            return Ok(None);
        }
        if std::env::var("OTEL_EXPORTER_OTLP_PROTOCOL")
            .is_ok_and(|protocol| !["", "http/protobuf"].contains(&&*protocol))
        {
            return Err("OTEL_EXPORTER_OTLP_PROTOCOL can only be http/protobuf".to_owned());
        }
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().build().map_err(|error| error.to_string())?;
        let mut processor = BatchSpanProcessor::builder(exporter).build();
        let resource = Resource::builder();
        let resource =
            if is_set("OTEL_SERVICE_NAME") { resource } else { resource.with_service_name(service.to_owned()) };
        processor.set_resource(&resource.build());
        let capture = std::env::var(CAPTURE_CONTENT).unwrap_or_default().to_lowercase();
        Ok(Some(Self { processor, captures_content: ["true", "span_only", "span_and_event"].contains(&&*capture) }))
    }

    pub fn flush(&self) {
        if self.processor.force_flush().is_err() {
            tracing::warn!("the last spans could not be sent");
        }
    }

    pub fn committed(&self, run: &Run, key: &Key, record: &Body) {
        span_of_record(run, key, record).into_iter().for_each(|span| self.send(run, span));
    }

    pub fn called(&self, call: &OutsideCall) {
        let (id, operation, target, kind, mut attributes) = match &call.callee {
            Callee::Tool(tool, intent) => {
                let attributes = vec![text("gen_ai.tool.name", tool), text("gen_ai.tool.type", "function")];
                (span_of(call.run, intent), "execute_tool", *tool, SpanKind::Internal, attributes)
            }
            Callee::Model(exchange) => {
                let mut attributes = gen_ai::of_exchange(exchange);
                if self.captures_content {
                    attributes.extend(gen_ai::content(exchange));
                }
                let operation = if exchange.embeds { "embeddings" } else { "chat" };
                let model = exchange.name.split_once('/').map_or(exchange.name, |(_, model)| model);
                (RandomIdGenerator::default().new_span_id(), operation, model, SpanKind::Client, attributes)
            }
        };
        attributes.push(text("gen_ai.operation.name", operation));
        let span = Span {
            id,
            parent: step_span(call.run, call.step, call.attempt),
            name: format!("{operation} {target}"),
            during: (time(call.started_at_ms), SystemTime::now()),
            error_code: call.error_code,
            kind,
            attributes,
        };
        self.send(call.run, span);
    }

    fn send(&self, run: &Run, mut span: Span) {
        let flags = run.traceparent.rsplit('-').next().and_then(|hex| u8::from_str_radix(hex, 16).ok());
        let (flags, Ok(trace)) = (TraceFlags::new(flags.unwrap_or_default()), TraceId::from_hex(run.trace_id())) else {
            return;
        };
        // Whoever began the trace has decided whether it is kept.
        if !flags.is_sampled() {
            return;
        }
        span.attributes.extend([text("quorate.run_id", &run.id), text("quorate.workflow_id", &run.workflow_id)]);
        span.attributes.push(text("quorate.correlation_id", &run.correlation_id));
        span.attributes.extend(span.error_code.map(|code| text("error.type", code)));
        self.processor.on_end(SpanData {
            span_context: SpanContext::new(trace, span.id, flags, false, TraceState::NONE),
            parent_span_id: span.parent,
            parent_span_is_remote: false,
            span_kind: span.kind,
            name: span.name.into(),
            start_time: span.during.0,
            end_time: span.during.1.max(span.during.0),
            attributes: span.attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.error_code.map_or(Status::Unset, |code| Status::error(code.to_owned())),
            instrumentation_scope: InstrumentationScope::builder("quorate")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
    }
}
