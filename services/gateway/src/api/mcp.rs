//! Workflows as MCP tools. There are no sessions, so any gateway can take any request.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::any;
use quorate_plan::Plan;
use quorate_runtime::Admitted;
use quorate_wire::{Code, Decided, WaitId, WaitKind};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use super::access::Starter;
use super::parameters::VisitorHeader;
use super::request::{fields, history, run_id};
use super::starting::{NewRun, Rest, envelope_for};
use super::visitors::Visitor;
use super::waits::Reply;
use super::{ApiError, Result, Routes};

/// Clients commonly give up on a call after a minute.
const WAIT_LIMIT: Duration = Duration::from_secs(45);
/// Some clients refuse a whole list of tools if a name has a dot.
const CONTINUE: &str = "quorate_continue";

#[derive(Clone)]
struct Server {
    caller: Arc<Starter>,
    headers: Arc<HeaderMap>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Continuation {
    run_id: String,
    question_id: Option<String>,
    answer: Option<Value>,
}

/// The protocol has its own answers to the other methods.
pub fn routes() -> Routes {
    Routes::new().routes(routes!(serve).map(|_| any(serve)))
}

/// Workflows as tools, over MCP's streamable HTTP
///
/// The tools are the workflows in the setting `mcp_workflows`, and `quorate_continue`, which waits on for a run and
/// answers its question. There are no sessions. `Accept` must name both `application/json` and `text/event-stream`. A
/// token must send `Quorate-Visitor`.
#[utoipa::path(
    post, path = "/mcp", operation_id = "mcp", extensions(("x-scope" = json!("trigger"))),
    params(VisitorHeader),
    request_body(content = Object, description = "A message of JSON-RPC"),
    responses(
        (status = 200, description = "The response", body = Object),
        (status = 202, description = "It was a notification"),
        (status = "default", description = "A refusal, by the gateway or as MCP words it", body = Object),
    ),
)]
async fn serve(caller: Starter, request: Request) -> Result<Response> {
    if let Some(Visitor::New(_)) = Visitor::of(request.headers(), caller.token().is_some())? {
        let message = "an MCP client cannot be given a visitor's id; with a token, send one of your own in \
            `Quorate-Visitor`: `qv_` and 64 random hex digits";
        return Err(ApiError::invalid(message));
    }
    // Its own checks of `Host` and `Origin` are off, since the caller has passed the gateway's.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .disable_allowed_origins()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(caller.most_body_bytes());
    let mut headers = request.headers().clone();
    // A client sends the same headers with every call.
    headers.remove("idempotency-key");
    let server = Server { caller: caller.into(), headers: headers.into() };
    let service =
        StreamableHttpService::new(move || Ok(server.clone()), Arc::new(NeverSessionManager::default()), config);
    Ok(service.handle(request).await.map(Body::new))
}

/// The arguments of a tool are always an object, and some clients want its `properties`.
fn arguments_schema(schema: Value) -> JsonObject {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert(json!({}));
    schema
}

fn takes_an_object(plan: &Plan) -> bool {
    let types = plan.input.as_ref().map(|schema| quorate_plan::types(schema.json())).unwrap_or_default();
    types.is_empty() || types.contains(&"object")
}

fn continue_tool() -> Tool {
    let description =
        "Go on waiting for a run whose status is `open`, and give the answer to its question if it has one.";
    let text = json!({"type": "string"});
    let properties =
        json!({"run_id": text, "question_id": text, "answer": {"description": "It must fit the question's schema."}});
    Tool::new(CONTINUE, description, arguments_schema(json!({"required": ["run_id"], "properties": properties})))
}

impl Server {
    async fn tools(&self) -> Result<Vec<Tool>> {
        let mut tools = Vec::new();
        for id in &self.caller.api.options.mcp_workflows {
            let plan = match self.caller.find(id, None).await {
                Ok(deployed) => deployed.plan,
                Err(error) if error.cause().recoverable => return Err(error),
                // It is not deployed yet, or is not for this key.
                Err(_) => continue,
            };
            if id == CONTINUE || !takes_an_object(&plan) {
                tracing::warn!("{id} is not served as an MCP tool, since its input is no object or its name is taken");
                continue;
            }
            let description = plan.purpose.clone().unwrap_or_else(|| format!("Run the workflow {id}."));
            tools.push(Tool::new(id.clone(), description, arguments_schema(json!(plan.input))));
        }
        tools.extend((!tools.is_empty()).then(continue_tool));
        Ok(tools)
    }

    async fn start(&self, workflow_id: &str, input: JsonObject) -> Result<Admitted> {
        let caller = &self.caller;
        let deployed = caller.find(workflow_id, None).await?;
        let NewRun { id, input, origin, .. } =
            caller.new_run(&deployed, input.into(), &self.headers, Default::default()).await?;
        Ok(caller.runtime.dispatcher.admit(&deployed, id, input, origin).await??)
    }

    async fn go_on(&self, Continuation { run_id: id, question_id, answer }: Continuation) -> Result<Admitted> {
        let id = run_id(&id)?;
        let run = history(&self.caller.runtime, &id).await?.admission.run;
        if !self.caller.api.options.mcp_workflows.contains(&run.workflow_id) {
            return Err(crate::views::unknown_run(&id).into());
        }
        self.caller.check_may_follow(&run, &self.headers)?;
        if question_id.is_some() || answer.is_some() {
            let question = question_id.as_deref().and_then(WaitId::parse).filter(|question| question.run == id);
            let question =
                question.ok_or_else(|| ApiError::of(Code::UnknownId, "`question_id` names no question of the run"))?;
            // A model must not answer in a reviewer's name, whatever else its key may do.
            if !self.caller.runtime.waits.find_open(WaitKind::Question, &question).await??.terms.is_for_caller() {
                return Err(ApiError::of(Code::NotAnApprover, "it asks someone else"));
            }
            let reply = Reply { data: answer, ..Reply::default() };
            self.caller.respond(WaitKind::Question, &question, Decided::Yes, reply, &self.headers).await?;
        }
        Ok(Admitted { id, is_new: false })
    }

    async fn call(&self, name: &str, arguments: JsonObject) -> Result<CallToolResult> {
        let run =
            if name == CONTINUE { self.go_on(fields(arguments)?).await? } else { self.start(name, arguments).await? };
        let mut open = json!({"run_id": run.id.value, "status": "open", "note": format!("Call {CONTINUE} to go on.")});
        // The run has started, and a model that is told of a refusal would start another.
        match self.caller.outcome_or_question(&run, WAIT_LIMIT).await.unwrap_or(Rest::Open) {
            Rest::Ended(outcome) => {
                let envelope = envelope_for(self.caller.token().is_some(), &outcome);
                let [status, result, errors] = ["status", "result", "errors"].map(|field| &envelope[field]);
                let shown = json!({"run_id": run.id.value, "status": status, "result": result, "errors": errors});
                let has_result = outcome.ending.status().has_result();
                return Ok(if has_result {
                    CallToolResult::structured(shown)
                } else {
                    CallToolResult::structured_error(shown)
                });
            }
            Rest::Question(question) => open["question"] = json!(question),
            Rest::Open => {}
        }
        Ok(CallToolResult::structured(open))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.with_server_info(Implementation::new("quorate", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        let tools =
            self.tools().await.map_err(|error| ErrorData::internal_error(error.cause().message.clone(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    /// A refusal is the call's result, so that a model can mend its arguments.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let name = &*request.name;
        if name != CONTINUE && !self.caller.api.options.mcp_workflows.iter().any(|id| id == name) {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let result = self.call(name, request.arguments.unwrap_or_default()).await;
        let refused =
            |error: ApiError| CallToolResult::structured_error(json!({"status": "refused", "errors": [error.cause()]}));
        Ok(result.unwrap_or_else(refused).into())
    }
}
