//! Secrets stay out of all that is stored.

use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "sk/Ab+Cd=Ef Gh";
/// The last is the middle of Basic authentication for the user `api`.
const SPELLINGS: [&str; 8] = [
    r"sk\/Ab+Cd=Ef Gh",
    r"sk/Ab\u002BCd\u003dEf Gh",
    r"sk\\/Ab\\u002BCd=Ef Gh",
    "sk%2fAb%2bCd%3dEf+Gh",
    "sk&#x2F;Ab&#43;Cd=Ef Gh",
    "736b2f41622b43643d4566204768",
    "c2svQWIrQ2Q9RWYgR2g=",
    "NrL0FiK0NkPUVmIEdo",
];

/// As a function, a command or an MCP server, it answers with the file `reply`, or fails with it.
const ECHO: &str = r#"
import json, sys
reply = open("reply").read()
if sys.argv[1:] == ["command"]:
    fails = json.load(sys.stdin)["fails"]
    print(reply, file=sys.stderr if fails else sys.stdout)
    sys.exit(65 if fails else 0)
elif sys.argv[1:] == ["mcp"]:
    for request in map(json.loads, sys.stdin):
        if request["method"] == "initialize":
            info = {"name": "s", "version": "1"}
            result = {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {}, "serverInfo": info}
        elif request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": reply}], "isError": request["params"]["arguments"]["fails"]}
        else:
            continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
else:
    print(json.dumps({"protocol": 1, "functions": ["echo"]}), flush=True)
    for call in map(json.loads, sys.stdin):
        error = {"code": "NO", "message": reply} if call["input"]["fails"] else None
        print(json.dumps({"output": json.loads(reply), "error": error}), flush=True)
"#;

fn contract(tool: &Value) -> Value {
    with_tools(json!([calls("t")]), json!({"t": merged(json!({"effect": "read"}), tool.clone())}))
}

#[tokio::test]
async fn no_spelling_of_a_secret_comes_back_from_any_tool_in_a_reply_or_an_error() {
    let mut place = Place::new();
    let server = Provider::serve(&mut place).await;
    place.set("PAY_KEY", SECRET);
    place.set("QUORATE_FUNCTIONS", "echo.py");
    let mcp = "[mcp_servers.s]\ncommand = ['python3', 'echo.py', 'mcp']\nenv = ['PAY_KEY']";
    place.write("quorate.toml", format!("allowed_commands = ['python3 echo.py command']\n{mcp}"));
    let reply = format!(r#"{{"{}":["{}"]}}"#, SPELLINGS[0], SPELLINGS.join(r#"",""#));
    place.write("echo.py", ECHO).write("reply", &reply);
    server.rule(move |request| Some(Reply::raw(if request.body["fails"] == true { 400 } else { 200 }, &*reply)));
    let redacted = json!({"[secret]": vec!["[secret]"; SPELLINGS.len()]});
    for tool in [
        json!({"http": {"url": server.url, "headers": {"Authorization": "Bearer ${PAY_KEY}"}}}),
        json!({"command": {"run": ["python3", "echo.py", "command"], "env": ["PAY_KEY"]}}),
        json!({"mcp": {"server": "s", "tool": "echo"}}),
        json!({"function": "echo"}),
    ] {
        expect(&place.run(contract(&tool), json!({"fails": false}), json!({})).await, json!({"result": redacted}));
        let failed = place.run(contract(&tool), json!({"fails": true}), json!({})).await;
        assert!(failed["errors"][0]["message"].as_str().unwrap().ends_with(&redacted.to_string()), "{failed}");
    }
}

#[tokio::test]
async fn a_function_of_a_local_run_has_its_users_variables_and_only_the_secret_ones_are_redacted() {
    let mut place = Place::new();
    let source = "import json, os, sys
print(json.dumps({'protocol': 1, 'functions': ['f']}), flush=True)
input()
print(json.dumps({'output': [os.environ.get(name) for name in ['REGION', 'PGPASSWORD', 'DB', 'PLAIN', 'BOUND']]}))";
    place.write("steps.py", source);
    place.set("QUORATE_FUNCTIONS", "steps.py");
    place.set("QUORATE_SECRETS", "PLAIN,BOUND@pay.test");
    place.set("REGION", "eu-west-1");
    place.set("PGPASSWORD", "long-enough");
    place.set("DB", "postgres://app:pass@db.test/app");
    place.set("PLAIN", "listed");
    place.set("BOUND", "for-one-host");
    let envelope = place.run(contract(&json!({"function": "f"})), json!({}), json!({})).await;
    expect(&envelope, json!({"result": ["eu-west-1", "[secret]", "[secret]", "[secret]", null]}));
}
