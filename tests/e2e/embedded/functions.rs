//! Functions that a worker registers. The SDKs have tests of their own; these speak the protocol directly.

use std::sync::Arc;

use quorate_agents::{FunctionHost, Sent, ToolSettings, Tools};
use quorate_plan::{Convention, Effect, Tool, Transport};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const STEPS: &str = r#"
import json, sys
print("loading", flush=True)
print(json.dumps({"protocol": 1, "functions": ["judge"]}), flush=True)
for line in sys.stdin:
    print(json.dumps({"output": {"vote": json.loads(line)["input"]["word"]}}), flush=True)
"#;

fn of_functions(role: Value) -> Value {
    let voters =
        json!({"primary": "consensus", "voters": [{"agent_role": "a", "count": 3}], "quorum": {"required": 2}});
    merged(draft("w", voters), json!({"agent_roles": {"a": merged(json!({"function": "judge"}), role)}}))
}

#[tokio::test]
async fn a_role_that_is_a_function_votes_with_no_model_and_is_held_to_its_schema() {
    let mut place = Place::new();
    let approve = json!({"word": "approve"});
    let contract = of_functions(json!({"output_schema": {"vote": "string"}}));
    let code = |envelope: Value| envelope["errors"].as_array().unwrap().last().unwrap()["code"].clone();
    assert_eq!(code(place.run(&contract, approve.clone(), json!({})).await), "TOOL_NOT_CONFIGURED");
    place.write("steps.py", STEPS);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    expect(&place.run(&contract, approve.clone(), json!({})).await, json!({"result.decision": "approve"}));
    assert_eq!(code(place.run(&contract, json!({"word": 1}), json!({})).await), "OUTPUT_INVALID");
    place.quorate("simulate workflow.yaml --seeds 1").await.exits(0);
    place.write("steps.py", "import nothing_of_the_kind");
    assert!(place.run(&contract, approve, json!({})).await.to_string().contains("steps.py did not get as far as"));
}

#[test]
fn a_role_that_is_a_function_takes_no_key_of_a_model_and_must_be_in_scope() {
    assert_eq!(errors_in(of_functions(json!({"temperature": 1}))), ["UNKNOWN_KEY"]);
    assert_eq!(errors_in(merged(of_functions(json!({})), json!({"security_scope": []}))), ["OUT_OF_SCOPE"]);
}

#[tokio::test]
async fn a_rust_program_adds_a_step_of_its_own() {
    let place = Place::new();
    let tool = json!({"count": {"function": "count_words", "effect": "pure"}});
    place.write("w.yaml", with_tools(json!([calls("count")]), tool));
    // `cargo test` builds the examples, unless it is told to build only one test.
    let program = std::path::Path::new(env!("CARGO_BIN_EXE_quorate")).with_file_name("examples/own_worker");
    for (input, wanted) in [
        (json!({"text": "a b c"}), json!({"result": 3})),
        (json!({"text": " "}), json!({"errors.0.code": "NO_WORDS"})),
        (json!({}), json!({"errors.0.code": "ARGUMENTS_INVALID"})),
    ] {
        let mut command = place.write("input.json", input).program(&program);
        expect(&Ran::of(command.args(["run", "w.yaml", "--input", "input.json", "--json"])).await.value(), wanted);
    }
}

/// As a function, an MCP server or a command, it starts a child that holds a connection to the test, and never answers.
const HANGS: &str = r#"
import json, subprocess, sys
def hang(arguments):
    child = f"import socket; socket.create_connection(('127.0.0.1', {arguments['port']})).recv(1)"
    subprocess.run([sys.executable, "-c", child])
if sys.argv[1:] == ["command"]:
    hang(json.load(sys.stdin))
elif sys.argv[1:] == ["mcp"]:
    for request in map(json.loads, sys.stdin):
        if request["method"] == "initialize":
            info = {"name": "s", "version": "1"}
            result = {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {}, "serverInfo": info}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
        elif request["method"] == "tools/call":
            hang(request["params"]["arguments"])
else:
    print(json.dumps({"protocol": 1, "functions": ["hang"]}), flush=True)
    hang(json.loads(input())["input"])
"#;

async fn hangs_up(mut child: TcpStream) {
    assert_eq!(soon("the child to end", child.read(&mut [0])).await.unwrap_or_default(), 0);
}

fn host(run: Vec<String>, place: &Place) -> FunctionHost {
    FunctionHost { run, folder: place.path(""), variables: Default::default(), processes: 1 }
}

#[tokio::test]
async fn a_call_that_is_given_up_ends_all_that_its_program_started() {
    let place = Place::new();
    let file = place.write("hangs.py", HANGS).path("hangs.py");
    let run = |mode: &str| vec!["python3".to_owned(), file.display().to_string(), mode.to_owned()];
    let tools = Arc::new(Tools::new(ToolSettings {
        allowed_commands: vec![run("command").join(" ")],
        function_files: vec![(file.clone(), host(run("function"), &place))],
        function_hosts: [("project".to_owned(), host(run("function"), &place))].into(),
        mcp_servers: serde_json::from_value(json!({"s": {"command": run("mcp")}})).unwrap(),
        ..ToolSettings::default()
    }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let arguments = json!({"port": listener.local_addr().unwrap().port()});
    for transport in [
        Transport::Registered("hang".to_owned()),
        Transport::Function { host: "project".to_owned(), name: "hang".to_owned(), convention: Convention::Plain },
        Transport::Mcp { server: "s".to_owned(), tool: "hang".to_owned() },
        Transport::Command { run: run("command"), env: Vec::new() },
    ] {
        for effect in [Effect::Write, Effect::Read] {
            let tool = Arc::new(Tool::plain("t", transport.clone(), effect, 1));
            let call = tools.prepare(&tool).await.unwrap();
            let (child, _) = tokio::select! {
                sent = call.send(&arguments, Default::default()) => panic!("{sent:?}"),
                accepted = soon("the child", listener.accept()) => accepted.unwrap(),
            };
            hangs_up(child).await;
        }
    }
}

#[tokio::test]
async fn the_children_of_a_function_end_with_a_worker_that_is_killed() {
    let place = Place::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tool = json!({"t": {"function": "hang", "effect": "write", "timeout_ms": 3_600_000}});
    place.write("hangs.py", HANGS).write("w.yaml", with_tools(json!([calls("t")]), tool));
    place.write("input.json", json!({"port": listener.local_addr().unwrap().port()}));
    let mut run = Process::start(&mut place.command("run w.yaml --input input.json --functions hangs.py"));
    let (child, _) = soon("the child", listener.accept()).await.unwrap();
    run.end_with(rustix::process::Signal::KILL).await;
    hangs_up(child).await;
}

#[tokio::test]
async fn a_prepared_call_holds_a_started_process_and_hands_it_back_if_it_is_dropped() {
    let place = Place::new();
    let source = "import os\nopen('started', 'a').write('x')\ndef pid(_):\n    return os.getpid()";
    let run = FunctionHost::python("python3", &[place.write("tools.py", source).path("tools.py")]);
    let function_hosts = [("project".to_owned(), host(run, &place))].into();
    let tools = Arc::new(Tools::new(ToolSettings { function_hosts, ..ToolSettings::default() }));
    let transport =
        Transport::Function { host: "project".to_owned(), name: "pid".to_owned(), convention: Convention::Plain };
    let tool = Arc::new(Tool::plain("t", transport, Effect::Write, 1));
    let starts = || std::fs::read_to_string(place.path("started")).unwrap_or_default().len();

    let first = tools.prepare(&tool).await.unwrap();
    assert_eq!(starts(), 1);
    let mut second = Box::pin(tools.prepare(&tool));
    assert!(futures::poll!(&mut second).is_pending());
    drop(first);
    let second = soon("the process", second).await.unwrap();
    let sent = tokio::spawn(second.send(&Value::Null, Default::default())).await.unwrap();
    assert!(matches!(sent, Sent::Done(Value::Number(_))), "{sent:?}");
    assert_eq!(starts(), 1);
}

/// Each call takes a second, and leaves a line in a file.
const SLOW: &str = r#"
import json, sys, time
print(json.dumps({"protocol": 1, "functions": ["pay"]}), flush=True)
for line in sys.stdin:
    time.sleep(1)
    with open("paid", "a") as paid:
        paid.write(line)
    print(json.dumps({"output": "paid"}), flush=True)
"#;

/// Runs a step for eight items at once, with one process for them all.
async fn eight_at_once(step: Value, more: Value) {
    let mut place = Place::new();
    place.write("steps.py", SLOW);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    place.set("QUORATE_FUNCTION_PROCESSES", 1);
    let step = merged(step, json!({"for_each": "input.items", "max_concurrency": 8}));
    let contract = merged(draft("w", pattern("sequential", json!([step]))), more);
    let contract = merged(contract, json!({"retry_policy": {"max_attempts": 1}}));
    let envelope = place.run(contract, json!({"items": [1, 2, 3, 4, 5, 6, 7, 8]}), json!({})).await;
    expect(&envelope, json!({"status": "success"}));
    assert_eq!(std::fs::read_to_string(place.path("paid")).unwrap().lines().count(), 8);
}

#[tokio::test]
async fn the_wait_for_a_process_is_no_part_of_a_writes_timeout() {
    let tools = json!({"pay": {"function": "pay", "effect": "write", "timeout_ms": 3000}});
    eight_at_once(calls("pay"), json!({"tool_dependencies": tools, "side_effects": ["pay"]})).await;
}

#[tokio::test]
async fn the_wait_for_a_process_is_no_part_of_a_roles_latency_budget() {
    eight_at_once(agent("a"), json!({"agent_roles": {"a": {"function": "pay", "latency_budget_ms": 5000}}})).await;
}
