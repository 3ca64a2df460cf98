//! One try of a call to a tool. What is recorded around it, and whether it may be sent again, is the worker's part.

mod command;
mod escapes;
mod function;
mod http;
mod mcp;
mod mcp_results;
mod process;
mod redact;
mod registered;
mod sandbox;
mod secrets;

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_plan::{Schema, Script, Tool, Transport};
use quorate_wire::{Code, Error};
use serde_json::Value;

pub use function::{FunctionFailure, FunctionHost, Report, ReportedCall};
pub(crate) use http::encoded;
pub use mcp::McpServer;
pub(crate) use redact::Redactor;
pub use registered::NativeFunction;
use secrets::{Environment, SecretPolicy};

#[derive(Debug)]
pub enum Sent {
    Done(Value),
    /// It is certain that the tool did nothing.
    Refused {
        error: Error,
        retry_after_ms: Option<u64>,
    },
    Unknown(Error),
    /// It is unknown too, and the tool asks for a wait before another try.
    Busy {
        error: Error,
        retry_after_ms: u64,
    },
}

impl Sent {
    fn into_output(self) -> Result<Value, Error> {
        match self {
            Self::Done(output) => Ok(output),
            Self::Refused { error, .. } | Self::Unknown(error) | Self::Busy { error, .. } => Err(error),
        }
    }
}

/// What a call bears besides its arguments.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct CallContext {
    /// The idempotency key. It is passed on only to a tool that takes one.
    pub key: Option<String>,
    pub correlation_id: String,
    pub traceparent: String,
}

impl CallContext {
    /// Its sender chose it, and a header or a variable can hold only some characters.
    fn plain_correlation_id(&self) -> String {
        percent_encoding::utf8_percent_encode(&self.correlation_id, percent_encoding::CONTROLS).to_string()
    }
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
    pub secrets: SecretPolicy,
}

pub struct Tools {
    settings: ToolSettings,
    environment: Environment,
    http: crate::model::LazyClient,
    sessions: mcp::Sessions,
    pools: BTreeMap<String, Arc<function::Pool>>,
    files: Vec<Arc<registered::FunctionFile>>,
    has_sandbox: tokio::sync::OnceCell<()>,
}

impl Default for Tools {
    fn default() -> Self {
        Self::new(ToolSettings::default())
    }
}

/// A call that has all that it must wait for, and can be sent at once. Dropping it sends nothing, and hands back the
/// process that it holds.
pub struct PreparedCall {
    channel: Channel,
    is_keyed: bool,
    reports: Option<tokio::sync::mpsc::UnboundedSender<Report>>,
}

/// What a prepared call is sent through.
enum Channel {
    Http(Box<http::HttpCall>),
    Command(Box<command::CommandCall>),
    Function(Box<function::FunctionCall>),
    Native(registered::NativeCall),
    Mcp(mcp::McpCall),
    Sandbox(Script),
}

impl PreparedCall {
    pub async fn send(self, arguments: &Value, mut context: CallContext) -> Sent {
        context.key.take_if(|_| !self.is_keyed);
        let sent = match self.channel {
            Channel::Http(call) => call.send(arguments, &context).await,
            Channel::Command(call) => call.send(arguments, &context).await,
            Channel::Function(call) => call.send(arguments, &context, self.reports).await,
            Channel::Native(call) => Ok(call.send(arguments, context).await),
            Channel::Mcp(call) => call.send(arguments, &context).await,
            Channel::Sandbox(code) => sandbox::run(&code, arguments).await,
        };
        sent.unwrap_or_else(Sent::from)
    }
}

fn not_configured(message: impl AsRef<str>) -> Error {
    Error::fatal(Code::ToolNotConfigured, message)
}

fn too_large() -> Sent {
    Sent::Unknown(Error::fatal(Code::ValueTooLarge, "the tool's reply is larger than 32 MiB"))
}

/// The tool has run, so it is not certain that a write was not made.
fn not_text() -> Sent {
    Sent::Unknown(Error::fatal(
        Code::OutputInvalid,
        "the tool's reply is not text in UTF-8, nor in an encoding that it declares",
    ))
}

/// A reply is JSON if it is that, and otherwise text.
async fn done(text: &str, redactor: &Arc<Redactor>) -> Sent {
    if text.trim().is_empty() {
        return Sent::Done(Value::Null);
    }
    let output = quorate_plan::parse_json(text).unwrap_or_else(|_| text.into());
    Sent::Done(redactor.output(output).await)
}

impl Tools {
    pub fn new(settings: ToolSettings) -> Self {
        let environment = Environment::new(settings.secrets.clone(), std::env::vars_os().collect());
        let program = |host: &FunctionHost| function::Program::new(host, &environment);
        let pools = settings.function_hosts.iter().map(|(name, host)| {
            let pool = function::Pool::new(program(host), format!("the tools of `{name}`"));
            (name.clone(), pool)
        });
        let files = settings.function_files.iter();
        Self {
            pools: pools.collect(),
            files: files.map(|(path, host)| registered::FunctionFile::new(path, program(host))).collect(),
            settings,
            environment,
            http: Default::default(),
            sessions: Default::default(),
            has_sandbox: Default::default(),
        }
    }

    /// Whether the tool would be allowed, and be given its secrets. It starts nothing and sends nothing.
    pub fn check(&self, tool: &Arc<Tool>) -> Result<(), Error> {
        match &tool.transport {
            Transport::Http { url, headers, .. } => self.prepare_http(tool, url, headers).map(drop),
            Transport::Command { run, env } => self.prepare_command(run, env).map(drop),
            Transport::Mcp { server, tool } => self.mcp_server(server, tool).map(drop),
            _ => Ok(()),
        }
    }

    /// Waits for what the call needs, so that the tool's `timeout_ms` covers only the call itself. After an error,
    /// nothing has been sent.
    pub async fn prepare(self: &Arc<Self>, tool: &Arc<Tool>) -> Result<PreparedCall, Error> {
        let channel = match &tool.transport {
            Transport::Http { url, headers, .. } => Channel::Http(self.prepare_http(tool, url, headers)?.into()),
            Transport::Command { run, env } => Channel::Command(self.prepare_command(run, env)?.into()),
            Transport::Function { host, name, convention } => {
                Channel::Function(self.prepare_function(host, name, *convention).await?.into())
            }
            Transport::Registered(name) => self.prepare_registered(name, tool.is_write()).await?,
            Transport::Mcp { server, tool: name } => Channel::Mcp(self.prepare_mcp(server, name, tool.effect).await?),
            Transport::Ask(_) | Transport::Handoff(_) | Transport::Knowledge(_) => {
                return Err(not_configured("it cannot be called from here"));
            }
            Transport::Code(code) => {
                self.check_sandbox().await?;
                Channel::Sandbox(code.clone())
            }
        };
        Ok(PreparedCall { channel, is_keyed: tool.is_keyed, reports: None })
    }

    /// The description and the schema that a model is shown. An MCP server or a function supplies what the contract leaves out.
    pub async fn describe(&self, tool: &Tool) -> Result<(String, Schema), Error> {
        let (declared_description, declared_schema) = Self::as_declared(tool);
        let (description, schema) = match &tool.transport {
            _ if tool.input_schema.is_some() => (None, None),
            Transport::Mcp { server, tool: name } => {
                let (description, schema) = self.describe_mcp(server, name).await?;
                (Some(description), Some(schema))
            }
            Transport::Registered(name) => {
                let described = self.describe_registered(name).await;
                // Providers take only a map of arguments.
                (described.description, described.input_schema.filter(|schema| schema["type"] == "object"))
            }
            _ => (None, None),
        };
        let schema = schema.map(Schema::parse).transpose().map_err(not_configured)?;
        let description = description.filter(|_| tool.description.is_none());
        Ok((description.unwrap_or(declared_description), schema.unwrap_or(declared_schema)))
    }

    pub fn as_declared(tool: &Tool) -> (String, Schema) {
        let any =
            || Schema::parse(serde_json::json!({"type": "object", "properties": {}})).expect("it is a valid schema");
        (tool.description.clone().unwrap_or_default(), tool.input_schema.clone().unwrap_or_else(any))
    }
}
