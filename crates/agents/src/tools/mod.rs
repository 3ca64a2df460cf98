//! One try of a call to a tool. What is recorded around it, and whether it may be sent again, is the worker's part.

mod command;
mod function;
mod http;
mod mcp;
mod registered;
mod sandbox;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use quorate_plan::{Schema, Tool, Transport};
use quorate_wire::Error;
use serde_json::Value;

pub use function::{FunctionFailure, FunctionHost};
pub use mcp::McpServer;
pub use registered::NativeFunction;

const QUOTED_CHARACTERS: usize = 300;

#[derive(Debug)]
pub enum Sent {
    Done(Value),
    /// It is certain that the tool did nothing.
    Refused {
        error: Error,
        retry_after_ms: Option<u64>,
    },
    Unknown(Error),
}

impl From<Error> for Sent {
    fn from(error: Error) -> Self {
        Self::Refused { error, retry_after_ms: None }
    }
}

/// What the operator of a worker lets contracts use.
#[derive(Clone, Default)]
pub struct ToolSettings {
    pub allowed_commands: Vec<String>,
    pub allows_code: bool,
    pub function_hosts: BTreeMap<String, FunctionHost>,
    /// Programs that say which functions they serve, each with its file.
    pub function_files: Vec<(std::path::PathBuf, FunctionHost)>,
    pub native_functions: BTreeMap<String, NativeFunction>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// The variables that hold models' keys. No tool is given them, or any of Quorate's own.
    pub withheld: BTreeSet<String>,
}

pub struct Tools {
    settings: ToolSettings,
    http: LazyLock<Result<reqwest::Client, String>>,
    sessions: mcp::Sessions,
    pools: BTreeMap<String, function::Pool>,
    files: Vec<std::sync::Arc<registered::FunctionFile>>,
    has_sandbox: tokio::sync::OnceCell<()>,
}

impl Default for Tools {
    fn default() -> Self {
        Self::new(ToolSettings::default())
    }
}

/// A call that has all that it must wait for, and can be sent at once. Dropping it sends nothing.
pub struct PreparedCall {
    tools: Arc<Tools>,
    tool: Arc<Tool>,
}

impl PreparedCall {
    /// `key` is the idempotency key. It is passed on only to a tool that takes one.
    pub async fn send(self, arguments: &Value, key: &str) -> Sent {
        self.tools.send(&self.tool, arguments, key).await
    }
}

/// The secrets that a call was given. They are taken out of whatever comes back.
#[derive(Default)]
struct Secrets(Vec<String>);

impl Secrets {
    fn hide(&self, text: &str) -> String {
        let spellings = self.0.iter().filter(|secret| secret.len() >= 4).flat_map(|secret| {
            let in_json = Value::from(secret.as_str()).to_string();
            [secret.clone(), http::encoded(secret), in_json[1..in_json.len() - 1].to_owned()]
        });
        spellings.fold(text.to_owned(), |text, secret| text.replace(&secret, "[secret]"))
    }

    /// JSON if it is that, and otherwise text.
    fn output(&self, bytes: &[u8]) -> Value {
        let text = self.hide(&String::from_utf8_lossy(bytes));
        serde_json::from_str(&text).unwrap_or_else(|_| if text.trim().is_empty() { Value::Null } else { text.into() })
    }

    fn quote(&self, bytes: &[u8]) -> String {
        self.hide(&String::from_utf8_lossy(bytes)).trim().chars().take(QUOTED_CHARACTERS).collect()
    }
}

fn not_configured(message: impl AsRef<str>) -> Error {
    Error::fatal("TOOL_NOT_CONFIGURED", message)
}

fn too_large() -> Sent {
    Sent::Unknown(Error::fatal("VALUE_TOO_LARGE", "the tool's reply is larger than 32 MiB"))
}

impl Tools {
    pub fn new(settings: ToolSettings) -> Self {
        let pools =
            settings.function_hosts.iter().map(|(name, host)| (name.clone(), function::Pool::new(host))).collect();
        Self {
            files: settings
                .function_files
                .iter()
                .map(|(path, host)| registered::FunctionFile::new(path, host, &settings.withheld))
                .collect(),
            settings,
            pools,
            http: LazyLock::new(crate::model::http_client),
            sessions: Default::default(),
            has_sandbox: Default::default(),
        }
    }

    /// Waits for what the call needs, so that the tool's `timeout_ms` covers only the call itself.
    pub async fn prepare(self: &Arc<Self>, tool: &Arc<Tool>) -> Result<PreparedCall, Error> {
        Ok(PreparedCall { tools: self.clone(), tool: tool.clone() })
    }

    pub async fn send(&self, tool: &Tool, arguments: &Value, key: &str) -> Sent {
        let key = tool.is_keyed.then_some(key);
        let sent = match &tool.transport {
            Transport::Http { method, url, headers } => self.request(method, url, headers, arguments, key).await,
            Transport::Command { run, env } => self.execute(run, env, arguments, key).await,
            Transport::Function { host, name, convention } => {
                self.call_function(host, name, *convention, arguments, key).await
            }
            Transport::Registered(name) => self.call_registered(name, arguments, key).await,
            Transport::Code(code) => self.run_code(code, arguments).await,
            Transport::Mcp { server, tool } => self.call_mcp(server, tool, arguments, key).await,
        };
        sent.unwrap_or_else(Sent::from)
    }

    /// The description and the schema that a model is shown. An MCP server supplies what the contract leaves out.
    pub async fn describe(&self, tool: &Tool) -> Result<(String, Schema), Error> {
        let (Transport::Mcp { server, tool: name }, None) = (&tool.transport, &tool.input_schema) else {
            return Ok(Self::as_declared(tool));
        };
        let (description, schema) = self.describe_mcp(server, name).await?;
        Ok((tool.description.clone().unwrap_or(description), Schema::parse(schema).map_err(not_configured)?))
    }

    pub fn as_declared(tool: &Tool) -> (String, Schema) {
        let any =
            || Schema::parse(serde_json::json!({"type": "object", "properties": {}})).expect("it is a valid schema");
        (tool.description.clone().unwrap_or_default(), tool.input_schema.clone().unwrap_or_else(any))
    }

    fn secret(&self, variable: &str, given: &mut Secrets) -> Result<String, Error> {
        if variable.starts_with("QUORATE_") || self.settings.withheld.contains(variable) {
            return Err(not_configured(format!("{variable} is Quorate's own, and is given to no tool")));
        }
        let value =
            std::env::var(variable).map_err(|_| not_configured(format!("the variable {variable} is not set")))?;
        given.0.push(value.clone());
        Ok(value)
    }

    /// A child gets nothing of the environment but the PATH and what it is declared to need.
    fn child(
        &self,
        run: &[String],
        variables: &[String],
        given: &mut Secrets,
    ) -> Result<tokio::process::Command, Error> {
        let (program, words) = run.split_first().ok_or_else(|| not_configured("the command is empty"))?;
        let mut command = tokio::process::Command::new(program);
        command.args(words).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).kill_on_drop(true);
        for variable in variables {
            command.env(variable, self.secret(variable, given)?);
        }
        Ok(command)
    }
}
