//! Code steps, and the walls around them.

use serde_json::{Value, json};

use crate::support::*;

fn code(code: Value) -> Value {
    merged(
        draft("w", pattern("sequential", json!([{"step_type": "deterministic", "code": code}]))),
        json!({"retry_policy": {"max_attempts": 1}}),
    )
}

fn python(source: &str) -> Value {
    code(
        json!({"language": "python", "source": format!("import json, os, socket, sys\ngiven = json.load(sys.stdin)\n{source}"), "memory_mb": 100}),
    )
}

fn allowing() -> Place {
    let mut place = Place::new();
    place.set("QUORATE_ALLOW_CODE", true);
    place
}

#[tokio::test]
async fn code_has_its_input_and_an_empty_folder_and_nothing_else() {
    let mut place = allowing();
    let provider = Provider::serve(&mut place).await;
    place.write("secret", "s");
    place.set("TOKEN", "t");
    let source = "
def can(deed):
    try:
        deed()
        return True
    except (OSError, MemoryError):
        return False
print(json.dumps({
    'doubled': given['n'] * 2, 'folder': os.listdir(), 'token': os.environ.get('TOKEN'),
    'scratch': can(lambda: open('scratch', 'w')), 'file': can(lambda: open(given['file'])),
    'root': can(lambda: open('/scratch', 'w')), 'memory': can(lambda: bytearray(200 << 20)),
    'network': can(lambda: socket.create_connection(('127.0.0.1', given['port'])))}))";
    let port: u16 = provider.url.rsplit(':').next().unwrap().parse().unwrap();
    let input = json!({"n": 21, "file": place.path("secret"), "port": port});
    let found = json!({"doubled": 42, "folder": [], "token": null, "scratch": true, "file": false, "root": false, "memory": false, "network": false});
    for _ in 0..2 {
        expect(&place.run(python(source), input.clone(), json!({})).await, json!({"result": found}));
    }
}

#[tokio::test]
async fn code_that_fails_or_does_not_end_fails_its_step() {
    let envelope = allowing().run(python("1 / 0"), json!({}), json!({})).await;
    expect(&envelope, json!({"errors.0.code": "CODE_FAILED"}));
    assert!(envelope["errors"][0]["message"].as_str().unwrap().contains("ZeroDivisionError"));
    let not_text = code(json!({"language": "shell", "source": r"printf 'caf\351'"}));
    expect(&allowing().run(not_text, json!({}), json!({})).await, json!({"errors.0.code": "OUTPUT_INVALID"}));
    let endless = code(json!({"language": "shell", "source": "sleep 3600", "timeout_ms": 300}));
    expect(&allowing().run(endless, json!({}), json!({})).await, json!({"errors.0.code": "TOOL_TIMEOUT"}));
}

#[tokio::test]
async fn code_runs_only_if_it_is_allowed_and_there_is_a_sandbox() {
    expect(
        &Place::new().run(python("print(1)"), json!({}), json!({})).await,
        json!({"errors.0.code": "TOOL_NOT_CONFIGURED"}),
    );
    let mut place = allowing();
    place.set("PATH", place.path("").display().to_string());
    expect(&place.run(python("print(1)"), json!({}), json!({})).await, json!({"errors.0.code": "SANDBOX_UNAVAILABLE"}));
    std::os::unix::fs::symlink("/bin/false", place.path("bwrap")).unwrap();
    expect(&place.run(python("print(1)"), json!({}), json!({})).await, json!({"errors.0.code": "SANDBOX_UNAVAILABLE"}));
}
