//! What is kept of calls to models, and of the files that they are given.

use serde_json::{Value, json};

use crate::support::*;

fn lines(place: &Place, file: &str) -> Vec<Value> {
    std::fs::read_to_string(place.path(file)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn every_call_is_written_as_it_was_on_the_wire_with_reasks_fallbacks_and_children() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    place.write("quorate.toml", format!("[models.spare]\nmodel = 'openai/spare'\nbase_url = '{}'", model.url));
    let role = json!({"instructions": "Judge é.", "output_schema": {"ok": "boolean"}, "fallback_model": "spare"});
    place.write("w.yaml", with_agent(json!({}), role)).write("top.yaml", parent("top", json!([{"workflow_id": "w"}])));
    let replies = [Reply::text("no"), Reply::error(500), Reply::text(json!({"ok": true}))];
    model.script(replies.clone());
    place.quorate("run top.yaml --transcript t.jsonl").await.exits(0);
    let calls = lines(&place, "t.jsonl");
    assert_eq!(calls.iter().map(|call| call["request"].clone()).collect::<Vec<_>>(), model.bodies());
    assert_eq!(calls.iter().map(|call| call["response"].clone()).collect::<Vec<_>>(), replies.map(|reply| reply.body));
    expect(
        &calls[1],
        json!({"status": 500, "error.code": "MODEL_UNAVAILABLE", "messages.2": {"role": "assistant", "text": "no"}}),
    );
    expect(&calls[2], json!({"step": "a", "model": "openai/spare", "usage.input_tokens": 7, "text": "{\"ok\":true}"}));
    place.quorate("run top.yaml --transcript top.yaml").await.exits(2).says("would replace");
    place.quorate("run top.yaml --transcript t.jsonl --export ./t.jsonl").await.exits(2).says("a file each");
}

#[tokio::test]
async fn a_contract_can_keep_no_transcripts() {
    let mut fleet = Fleet::new().await;
    fleet.add(&["worker"]).await;
    fleet.provider.script([Reply::text(1)]);
    let contract = with_agent(json!({}), json!({"instructions": "the system message"}));
    for (is_kept, calls) in [(true, 1), (false, 0)] {
        fleet.deploy(&merged(contract.clone(), json!({"transcripts": is_kept}))).await;
        let run = fleet.trigger("w", json!({})).await;
        fleet.outcome(&run).await;
        assert_eq!(fleet.show(&run).await["model_calls"].as_array().unwrap().len(), calls);
        assert_eq!(
            fleet.quorate(&format!("runs show {run}")).await.out.contains("system: the system message"),
            is_kept
        );
    }
    fleet.quorate("run w.yaml --transcript t.jsonl").await.exits(2).says("transcripts: false");

    fleet.deploy(&contract).await;
    fleet.deploy(&merged(parent("top", json!([{"workflow_id": "w"}])), json!({"transcripts": false}))).await;
    let run = fleet.trigger("top", json!({})).await;
    expect(&fleet.outcome(&run).await, json!({"status": "success"}));
    let mut with_text = 0;
    for subject in fleet.journal_subjects().await {
        let stored = fleet.runtime.bus.broker.last(&subject).await.unwrap().unwrap();
        let text = String::from_utf8_lossy(&fleet.runtime.keys.unseal(stored.message.body).await.unwrap()).into_owned();
        with_text += usize::from(text.contains("the system message")) + usize::from(text.contains("finish_reason"));
    }
    assert_eq!(
        with_text, 2,
        "only the first run keeps its request and its reply, and a child keeps none if its parent does not"
    );
}

#[tokio::test]
async fn an_image_and_a_long_conversation_are_each_stored_once_across_attempts_and_steps() {
    const TURNS: usize = 20;
    const RESULT_BYTES: usize = 20_000;
    let mut fleet = Fleet::new().await;
    let service = Provider::serve(&mut Place::new()).await;
    fleet.add(&["worker"]).await;
    service.rule({
        let mut count = 0;
        move |_| {
            count += 1;
            Some(Reply::of(200, json!(format!("{count:4} ").repeat(RESULT_BYTES / 5))))
        }
    });
    // Each turn takes an attempt of its own.
    let turn = [Reply::calling("look", json!({})), Reply::error(500).with("x-should-retry", true)];
    fleet.provider.script(turn.into_iter().cycle().take(2 * TURNS).chain([Reply::text(1)]));
    let look = merged(service.write_tool("look", false), json!({"effect": "read"}));
    let steps = json!([agent("a"), agent_with("b", json!({"prompt": "Compare {{ input.file }}"}))]);
    let mut contract = with_tools(steps, json!({"look": look}));
    contract["agent_roles"]["a"] = json!({"tools": ["look"], "max_tool_calls": TURNS});
    contract["retry_policy"]["max_attempts"] = (TURNS + 1).into();
    fleet.deploy(&contract).await;
    let image = [&b"\x89PNG\r\n\x1a\n"[..], &[7; 1_500_000]].concat();
    std::fs::write(fleet.path("photo.JPG"), &image).unwrap();
    let run = fleet.quorate("trigger w --input photo.JPG").await.exits(0).out.trim().to_owned();
    expect(&fleet.outcome(&run).await, json!({"status": "success"}));

    let bodies = fleet.provider.bodies();
    let last = &bodies[bodies.len() - 1]["messages"][1]["content"];
    assert!(last[0]["image_url"]["url"].as_str().unwrap().starts_with("data:image/png;base64,iVBORw0KGg"));
    assert_eq!(last[1]["text"], "Compare [attachment 1]");
    // A result is in its receipt, and in one request.
    let needed = image.len() * 4 / 3 + 2 * TURNS * RESULT_BYTES;
    let stored = fleet.journal_total(|stream| stream.bytes).await as usize;
    assert!(stored < needed + 300_000, "{stored} bytes for {needed}");
    let calls = fleet.show(&run).await["model_calls"].take();
    assert!(calls.as_array().unwrap().iter().map(|call| &call["request"]).eq(&bodies));
}

#[tokio::test]
async fn a_pdf_is_an_input_where_the_contract_has_a_field_for_it() {
    let mut place = Place::new();
    let model = Provider::serve(&mut place).await;
    model.script([Reply::text(1)]);
    place.write("a.pdf", "%PDF-1.7").write("b.pdf", "<html>").write("w.yaml", chain("w", &["a"]));
    place.quorate("run w.yaml --input a.pdf").await.exits(2).says("it is no PDF that can be read");
    place.write("w.yaml", merged(chain("w", &["a"]), json!({"input_contract": {"file": "string"}})));
    place.quorate("run w.yaml --input b.pdf").await.exits(2).says("is not application/pdf");
    place.quorate("run w.yaml --input a.pdf").await.exits(0);
    expect(
        &model.bodies()[0],
        json!({"messages.1.content.0.file.file_data": "data:application/pdf;base64,JVBERi0xLjc="}),
    );
}
