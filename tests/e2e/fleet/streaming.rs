//! A role's text, from its worker to readers over HTTP.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A reader of one step, who does as the manual says.
struct Reader {
    events: Events,
    step: &'static str,
    text: String,
    /// The kinds and the data of all events.
    seen: Vec<(String, Value)>,
}

impl Reader {
    fn of(events: Events, step: &'static str) -> Self {
        Self { events, step, text: String::new(), seen: Vec::new() }
    }

    /// Returns the event's kind.
    async fn read(&mut self) -> String {
        let (kind, _, data) = self.events.next().await.expect("the stream goes on until its outcome");
        match &*kind {
            "reset" if data["step"] == self.step => self.text.clear(),
            "delta" if data["step"] == self.step => self.text += data["text"].as_str().unwrap(),
            _ => {}
        }
        self.seen.push((kind.clone(), data));
        kind
    }

    async fn comes_to(&mut self, text: &str) {
        while self.text != text {
            self.read().await;
        }
    }

    async fn outcome(&mut self) -> Value {
        while self.read().await != "outcome" {}
        assert!(self.events.next().await.is_none());
        self.seen.last().unwrap().1.clone()
    }
}

fn streaming(role: Value) -> Value {
    with_agent(json!({}), merged(json!({"stream": true}), role))
}

#[tokio::test]
async fn a_worker_is_killed_in_mid_stream_and_every_reader_ends_with_the_committed_text() {
    let mut fleet = Fleet::new().await;
    fleet.shorten_lease();
    let http = Http::on_a_free_port();
    fleet.add(&[&http.listening("gateway")]).await;
    let mut first_worker = fleet.serve("worker").await;
    fleet.deploy(&streaming(json!({}))).await;
    let run = fleet.trigger("w", json!({})).await;
    let reader = async || Reader::of(http.events(&format!("/v1/runs/{run}/stream")).await, "a");
    let mut early = reader().await;

    let lost = fleet.provider.next().await.stream();
    let records = fleet.journal_total(|stream| stream.last_sequence).await;
    let mut written = String::new();
    for piece in ["The ", "first ", "wörker"] {
        lost.write(piece).await;
        written += piece;
        early.comes_to(&written).await;
    }
    assert_eq!(fleet.journal_total(|stream| stream.last_sequence).await, records);
    let mut late = reader().await;
    late.comes_to("The first wörker").await;
    let mut leaving = reader().await;
    leaving.comes_to("The first wörker").await;
    drop(leaving);

    first_worker.end_with(Signal::KILL).await;
    fleet.add(&["worker"]).await;
    let answer = fleet.provider.next().await.stream();
    answer.write("The second ").await;
    early.comes_to("The second ").await;
    answer.write("one.").await;
    answer.finish().await;
    expect(&fleet.outcome(&run).await, json!({"result": "The second one."}));
    for mut reader in [early, late, reader().await] {
        expect(&reader.outcome().await, json!({"result": "The second one."}));
        assert_eq!(reader.text, "The second one.");
        assert_eq!(reader.seen[1], ("reset".to_owned(), json!({"step": "a", "attempt": 1, "type": "reset"})));
    }
    let calls = http.get(&format!("/v1/runs/{run}/transcript")).await.is(200);
    expect(
        &calls,
        json!({"calls.0.response": null, "calls.1.text": "The second one.", "calls.1.request.stream": true}),
    );
}

#[tokio::test]
async fn a_reask_and_a_retry_start_the_text_again_and_a_failed_step_leaves_none() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    fleet.deploy(&streaming(json!({"output_schema": {"ok": "boolean"}, "max_reasks": 1}))).await;
    for (last, wanted) in [("```json\n{\"ok\": true}\n```", "{\"ok\":true}"), ("{\"error\": \"no\"}", "")] {
        let mut reader = Reader::of(http.events_of("POST", "/v1/workflows/w/runs?stream=true").await, "a");
        for text in ["wrong", "wrong again", last] {
            let answer = fleet.provider.next().await.stream();
            answer.write(text).await;
            reader.comes_to(text).await;
            answer.finish().await;
        }
        reader.outcome().await;
        assert_eq!(reader.text, wanted);
        expect(&reader.seen[reader.seen.len() - 2].1, json!({"type": "end", "attempt": 2}));
    }
}

#[tokio::test]
async fn only_public_steps_stream_to_a_token() {
    let mut fleet = Fleet::new().await;
    let http = fleet.open_api("").await;
    let steps = json!([
        agent_with("a", json!({"step_id": "notes"})),
        agent_with("a", json!({"step_id": "reply", "public": true}))
    ]);
    let contract = merged(with_tools(steps, json!({})), json!({"agent_roles": {"a": {"stream": true}}}));
    let source = quorate_formats::Source::new("w.yaml", contract.to_string());
    let plan = quorate_formats::read_contract(&source, quorate_formats::Strictness::Draft).plan.unwrap();
    fleet.runtime.registry.deploy(&plan, true, &[], None).await.unwrap().unwrap();
    let (token, _) = fleet.with_key(&http, "site --workflow w").await;
    let (starter, _) = fleet.with_key(&http, "app --scope trigger").await;
    for caller in [token, starter] {
        let caller = caller.with("idempotency-key", "k");
        let reader = async || Reader::of(caller.events_of("POST", "/v1/workflows/w/runs?stream=true").await, "reply");
        let mut first = reader().await;
        let notes = fleet.provider.next().await.stream();
        notes.write("private").await;
        notes.finish().await;
        let reply = fleet.provider.next().await.stream();
        reply.write("Hello").await;
        first.comes_to("Hello").await;
        let mut again = reader().await;
        again.comes_to("Hello").await;
        reply.finish().await;
        for mut reader in [first, again] {
            let run = reader.outcome().await["run_id"].take();
            assert!(!format!("{:?}", reader.seen).contains("private"));
            let route = format!("/v1/runs/{}", run.as_str().unwrap());
            caller.get(&format!("{route}/transcript")).await.refuses(403, "FORBIDDEN");
            assert!(!caller.get(&format!("{route}/stream")).await.text.contains("private"));
        }
    }
    assert_eq!(errors_in(with_tools(json!([agent_with("a", json!({"public": true}))]), json!({}))), ["INVALID_VALUE"]);
}
