//! Metrics, traces and logs, of one run across three processes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message as _;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const MARKER: &str = "MARKER-OF-CONTENT";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

#[tokio::test]
async fn a_run_is_one_trace_and_is_counted_and_logged_with_none_of_its_content() {
    let mut fleet = Fleet::new().await;
    let exports = Arc::<Mutex<Vec<axum::body::Bytes>>>::default();
    let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let received = exports.clone();
    fleet.place.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    let collect = axum::routing::post(async move |body: axum::body::Bytes| received.lock().unwrap().push(body));
    tokio::spawn(async { axum::serve(collector, axum::Router::new().route("/v1/traces", collect)).await });
    let prices = "[models.default]\nmodel = 'openai-compatible/mock'\ninput_price = 1000\noutput_price = 2000";
    fleet.write("quorate.toml", format!("log = 'debug'\nlog_format = 'json'\n{prices}"));
    let [gateway, worker, coordinator] = [(); 3].map(|()| Http::on_a_free_port());
    let mut services = Vec::new();
    for (http, role) in [(&gateway, "gateway"), (&worker, "worker"), (&coordinator, "coordinator")] {
        services.push(fleet.serve(&http.listening(role)).await);
    }
    let both =
        json!({"step_id": "both", "execution_pattern": {"primary": "parallel", "tasks": [agent("a"), agent("b")]}});
    let mut contract = with_tools(json!([both, calls("pay")]), json!({"pay": fleet.provider.write_tool("pay", true)}));
    contract["agent_roles"]["a"]["prompt"] = MARKER.into();
    fleet.deploy(&contract).await;
    let mut refused = false;
    fleet.provider.rule(move |request| match &*request.path {
        "/pay" => Some(Reply::of(400, json!(MARKER))),
        _ if request.role() == "b" => None,
        _ if !std::mem::replace(&mut refused, true) => Some(Reply::of(500, json!({"error": {"message": MARKER}}))),
        _ => Some(Reply::text(MARKER)),
    });
    let traced = gateway.with("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    let run = traced.post("/v1/workflows/w/runs?correlation_id=order-7", json!({"text": MARKER})).await.run(202);
    let held = fleet.provider.next().await;
    let reports = async |http: &Http, line: &str| {
        until(line, async || http.get("/metrics").await.text.lines().any(|it| it == line)).await
    };
    reports(&coordinator, "quorate_open_barriers 1").await;
    reports(&gateway, r#"quorate_queue_depth{queue="w"} 1"#).await;
    held.say(json!(MARKER));
    let outcome = gateway.get(&format!("{run}/outcome?wait=true")).await;
    assert!(outcome.is(200)["status"] == "failure" && outcome.text.contains(MARKER));

    for (http, line) in [
        (&coordinator, "quorate_open_barriers 0"),
        (&gateway, r#"quorate_runs_started_total{workflow="w"} 1"#),
        (&gateway, r#"quorate_dead_letters{workflow="w"} 1"#),
        (&worker, r#"quorate_run_duration_seconds_count{status="failure",workflow="w"} 1"#),
        (&worker, r#"quorate_step_duration_seconds_count{status="success",step="a",workflow="w"} 1"#),
        (&worker, r#"quorate_step_retries_total{step="a",workflow="w"} 1"#),
        (&worker, r#"quorate_tokens_total{direction="input",model="openai-compatible/mock",workflow="w"} 14"#),
        (&worker, r#"quorate_cost_total{model="openai-compatible/mock",workflow="w"} 0.026"#),
        (&worker, r#"quorate_tool_calls_total{result="error",tool="pay",workflow="w"} 1"#),
    ] {
        reports(http, line).await;
        assert!(!http.get("/metrics").await.text.contains(MARKER));
    }
    let mut log = String::new();
    for service in &mut services {
        assert_eq!(service.end_with(Signal::TERM).await, Some(0));
        log += &service.log();
    }
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ended = lines.iter().find(|line| line["message"] == "a run ended").unwrap();
    expect(ended, json!({"correlation_id": "order-7", "trace_id": TRACE, "code": "TOOL_REFUSED"}));
    assert!(!log.contains(MARKER));

    let mut spans = Vec::new();
    let mut senders = BTreeSet::new();
    for export in exports.lock().unwrap().iter() {
        assert!(!String::from_utf8_lossy(export).contains(MARKER));
        for of_service in ExportTraceServiceRequest::decode(&export[..]).unwrap().resource_spans {
            senders.extend(
                of_service
                    .resource
                    .unwrap()
                    .attributes
                    .iter()
                    .filter(|it| it.key == "service.name")
                    .map(|it| format!("{it:?}")),
            );
            spans.extend(of_service.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    }
    assert!(senders.len() == 3 && spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE));
    let name_of =
        |id: &Vec<u8>| spans.iter().find(|it| it.span_id == *id).map_or(hex::encode(id), |it| it.name.clone());
    let mut tree: Vec<String> =
        spans.iter().map(|span| format!("{} > {}", name_of(&span.parent_span_id), span.name)).collect();
    tree.sort();
    let under_the_run = ["admit", "decide join-of-a", "invoke_agent a", "invoke_agent a", "invoke_agent b", "step pay"];
    let mut wanted = under_the_run.map(|name| format!("invoke_workflow w > {name}")).to_vec();
    wanted.extend(["a", "a", "b"].map(|role| format!("invoke_agent {role} > chat mock")));
    wanted.extend([format!("{CALLER} > invoke_workflow w"), "step pay > execute_tool pay".to_owned()]);
    wanted.sort();
    assert_eq!(tree, wanted);
}

#[tokio::test]
async fn spans_carry_prompts_only_if_the_operator_asks_and_the_contract_keeps_transcripts() {
    let mut fleet = Fleet::new().await;
    let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    fleet.place.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    fleet.place.set("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    let exports = Arc::<Mutex<String>>::default();
    let received = exports.clone();
    let collect = async move |body: axum::body::Bytes| *received.lock().unwrap() += &String::from_utf8_lossy(&body);
    tokio::spawn(async { axum::serve(collector, axum::Router::new().fallback(collect)).await });
    fleet.provider.script([Reply::text("an answer")]);
    let mut worker = fleet.serve("worker").await;
    for is_kept in [true, false] {
        fleet.deploy(&merged(chain("w", &["a"]), json!({"transcripts": is_kept}))).await;
        fleet.outcome(&fleet.trigger("w", json!(format!("kept: {is_kept}"))).await).await;
    }
    assert_eq!(worker.end_with(Signal::TERM).await, Some(0));
    let exports = exports.lock().unwrap();
    assert_eq!(exports.matches("gen_ai.response.finish_reasons").count(), 2);
    assert_eq!(["kept: true", "kept: false", "an answer"].map(|text| exports.matches(text).count()), [1, 0, 1]);
}
