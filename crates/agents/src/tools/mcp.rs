//! Tools of MCP servers. A worker keeps one session with each server that it uses.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_wire::Error;
use rmcp::model::{CallToolRequestParams, MetaObject, RequestMetaObject};
use rmcp::service::{RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Secrets, Sent, Tools, not_configured};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// A server that contracts may use. No other is ever started or called.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    command: Option<Vec<String>>,
    /// The variables that the command is given.
    #[serde(default)]
    env: Vec<String>,
    url: Option<String>,
    /// The variable that holds a bearer token for the URL.
    token_env: Option<String>,
    /// By default, all of its tools.
    tools: Option<Vec<String>>,
}

struct Session {
    service: RunningService<RoleClient, ()>,
    secrets: Secrets,
}

type Shared = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Shared>>);

impl Sessions {
    fn of(&self, server: &str) -> Shared {
        self.0.lock().expect("nothing panics while it holds the lock").entry(server.to_owned()).or_default().clone()
    }
}

fn unavailable(server: &str, cause: &str) -> Error {
    Error::transient("TOOL_UNAVAILABLE", format!("the MCP server `{server}` {cause}"))
}

impl Tools {
    async fn session(&self, name: &str, tool: &str) -> Result<Arc<Session>, Error> {
        let server = self.settings.mcp_servers.get(name);
        let server = server.ok_or_else(|| not_configured(format!("quorate.toml has no [mcp_servers.{name}]")))?;
        if server.tools.as_ref().is_some_and(|allowed| !allowed.iter().any(|it| it == tool)) {
            return Err(not_configured(format!("`{tool}` is not among the `tools` of [mcp_servers.{name}]")));
        }
        let mut kept = self.sessions.of(name).lock_owned().await;
        if let Some(session) = kept.as_ref().filter(|session| !session.service.is_transport_closed()) {
            return Ok(session.clone());
        }
        let session = tokio::time::timeout(START_TIMEOUT, self.connect(name, server)).await;
        Ok(kept.insert(session.map_err(|_| unavailable(name, "did not answer its greeting"))??.into()).clone())
    }

    async fn connect(&self, name: &str, server: &McpServer) -> Result<Session, Error> {
        let mut secrets = Secrets::default();
        let service = match server {
            McpServer { command: Some(run), url: None, token_env: None, env, .. } => {
                // What it writes there could hold its secrets, or its calls' arguments.
                let child =
                    TokioChildProcess::builder(self.child(run, env, &mut secrets)?).stderr(Stdio::null()).spawn();
                ().serve(
                    child
                        .map_err(|error| not_configured(format!("the MCP server `{name}` cannot be started: {error}")))?
                        .0,
                )
                .await
            }
            McpServer { command: None, url: Some(url), token_env, env, .. } if env.is_empty() => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                if let Some(variable) = token_env {
                    config = config.auth_header(self.secret(variable, &mut secrets)?);
                }
                ().serve(StreamableHttpClientTransport::with_client(
                    self.http.as_ref().map_err(not_configured)?.clone(),
                    config,
                ))
                .await
            }
            _ => {
                return Err(not_configured(format!(
                    "[mcp_servers.{name}] needs `command`, with any `env`, or `url`, with any `token_env`"
                )));
            }
        };
        // The library's message would quote the URL.
        Ok(Session {
            service: service.map_err(|_| unavailable(name, "cannot be reached, or ended at its start"))?,
            secrets,
        })
    }

    pub(super) async fn describe_mcp(&self, server: &str, name: &str) -> Result<(String, Value), Error> {
        let session = self.session(server, name).await?;
        let Ok(Ok(tools)) = tokio::time::timeout(START_TIMEOUT, session.service.list_all_tools()).await else {
            self.sessions.of(server).lock().await.take();
            return Err(unavailable(server, "does not list its tools"));
        };
        let tool = tools.into_iter().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| not_configured(format!("the MCP server `{server}` has no tool `{name}`")))?;
        Ok((tool.description.unwrap_or_default().into_owned(), Value::Object((*tool.input_schema).clone())))
    }

    pub(super) async fn call_mcp(
        &self,
        server: &str,
        name: &str,
        arguments: &Value,
        key: Option<&str>,
    ) -> Result<Sent, Error> {
        let fields =
            arguments.as_object().ok_or_else(|| Error::fatal("ARGUMENTS_INVALID", "an MCP tool takes an object"))?;
        let mut call = CallToolRequestParams::new(name.to_owned()).with_arguments(fields.clone());
        call.meta = key.map(|key| {
            RequestMetaObject(MetaObject([("idempotency_key".to_owned(), key.into())].into_iter().collect()))
        });
        let session = self.session(server, name).await?;
        let refused = |said: &str| {
            Error::fatal("TOOL_REFUSED", format!("the tool answered: {}", session.secrets.quote(said.as_bytes())))
        };
        Ok(match session.service.call_tool(call).await {
            Ok(result) => {
                let text = result
                    .content
                    .iter()
                    .filter_map(|block| Some(&*block.as_text()?.text))
                    .collect::<Vec<_>>()
                    .join("\n");
                match result.is_error {
                    // Servers report an exception in the middle of the work like this too.
                    Some(true) => Sent::Unknown(Error { code: "TOOL_FAILED".to_owned(), ..refused(&text) }),
                    _ => Sent::Done(
                        session.secrets.output(result.structured_content.map_or(text, |it| it.to_string()).as_bytes()),
                    ),
                }
            }
            Err(ServiceError::McpError(error)) if [-32600, -32601, -32602].contains(&error.code.0) => {
                refused(&error.message).into()
            }
            Err(_) => {
                self.sessions.of(server).lock().await.take();
                Sent::Unknown(unavailable(server, "failed during the call"))
            }
        })
    }
}
