//! `tool_dependencies`, and the steps that call a tool.

mod queries;

use std::num::NonZeroU64;
use std::sync::Arc;

use quorate_plan::{
    ARGUMENTS, Action, COMPENSATION, Callback, Compensation, Effect, Kind, OutputContract, Piece, Step, Tool, ToolUse,
    Transport,
};
use serde_json::json;

use super::Compiler;
use crate::FaultCode;
use crate::build::Build;
use crate::contract::shape::Shape;
use crate::contract::shorthand;
use crate::contract::syntax::{self, Task, Tools};
use crate::fault::suggest;
use crate::source::At;

const DEFAULT_TIMEOUT_MS: u64 = 30_000;
const MAX_TIMEOUT_MS: u64 = 3_600_000;
/// The longest name that providers take for a tool.
const MAX_NAME_LENGTH: usize = 64;
const DEFAULT_MEMORY_MB: u32 = 256;
const MAX_MEMORY_MB: u64 = 16 << 10;
/// It is handed over as one word of a command line.
const MAX_SOURCE_BYTES: u64 = 100_000;
/// What `security_scope` calls it.
const SANDBOX: &str = "sandbox";
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

pub(super) fn at_tool(name: &str) -> At {
    At::default().join("tool_dependencies").join(name)
}

impl<'a> Compiler<'a, '_> {
    pub(super) fn declared_tools(&self) -> impl Iterator<Item = (&'a String, &'a syntax::Tool)> + use<'a> {
        let declared =
            if let Some(Tools::Declared(tools)) = &self.contract.tool_dependencies { Some(tools) } else { None };
        declared.into_iter().flatten()
    }

    pub(super) fn declare_tools(&mut self) {
        if matches!(&self.contract.tool_dependencies, Some(Tools::Names(names)) if !names.is_empty()) {
            let message = "a tool is only named";
            let remedy = "write a map, and give each tool `http`, `command`, `mcp` or `function`, and `effect`";
            self.report.error(&At::default().join("tool_dependencies"), FaultCode::MissingKey, message, remedy);
        }
        for (name, written) in self.declared_tools() {
            let outside = self.visible.clone();
            let tool = self.tool(name, written, &at_tool(name));
            self.visible = outside;
            self.tools.extend(tool.map(|tool| (name.clone(), Arc::new(tool))));
        }
    }

    fn tool(&mut self, name: &String, written: &syntax::Tool, at: &At) -> Option<Tool> {
        self.check_name(name, at);
        if name.len() > MAX_NAME_LENGTH {
            self.report.error(at, FaultCode::InvalidName, "the tool's name is too long", "use at most 64 characters");
        }
        if let Some(knowledge) = &written.knowledge {
            return Some(self.knowledge_tool(name, written, knowledge, at));
        }
        if written.ask.is_some() || written.handoff.is_some() {
            return self.built_in_tool(name, written, at);
        }
        let mut schema = |written: &Option<_>, key| shorthand::schema(written.as_ref()?, &at.join(key), self.report);
        let input_schema = schema(&written.input_schema, "input_schema");
        let output_schema = schema(&written.output_schema, "output_schema");
        let timeout_ms = written.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, NonZeroU64::get);
        self.at_most(Some(timeout_ms), MAX_TIMEOUT_MS, at, "timeout_ms");
        written.queue.iter().for_each(|queue| self.check_name(queue, &at.join("queue")));
        self.visible.bind(ARGUMENTS, Shape::of(input_schema.as_ref()));
        self.visible.bind(quorate_plan::PREVIOUS, Shape::Unknown);
        let gates = self.gates_before(name, true);

        // These are worked out again when a call is undone, so they see nothing but the call.
        self.visible = Default::default();
        self.visible.bind(ARGUMENTS, Shape::of(input_schema.as_ref()));
        let transport = self.transport(written, at);
        let lock = written.lock.as_ref().map(|lock| self.mapping(lock, &at.join("lock")).0);
        self.visible.bind(OutputContract::RESULT, Shape::of(output_schema.as_ref()));
        let compensation = written.compensation.as_ref().map(|undo| self.compensation(undo, &at.join("compensation")));
        let effect = *self.report.require(&written.effect, at, "effect")?;
        let (transport, systems) = transport?;
        self.check_somebody_can_approve(&written.approvers, at);
        let names_approvers = written.approvers.is_some() || written.exclude_initiator.is_some();
        if effect != Effect::Write && (compensation.is_some() || lock.is_some() || names_approvers) {
            self.report.error(
                at,
                FaultCode::InvalidValue,
                "only a write has a `lock`, a `compensation`, `approvers` or `exclude_initiator`",
                "write `effect: write`",
            );
        }
        let mut tool = Tool {
            name: name.clone(),
            description: written.description.clone(),
            is_keyed: written.idempotent.unwrap_or_default(),
            queue: written.queue.clone(),
            approvers: written.approvers.clone().unwrap_or_default(),
            excludes_initiator: written.exclude_initiator == Some(true),
            admits_initiator: written.exclude_initiator == Some(false),
            transport,
            effect,
            input_schema,
            output_schema,
            timeout_ms,
            systems,
            lock,
            compensation,
            gates,
        };
        self.set_query_of_tool(&mut tool);
        if tool.is_undeclared_write(self.contract.side_effects.as_deref().unwrap_or_default()) {
            let message = format!("the tool `{name}` writes, which is not declared");
            self.report.error(
                &at.join("effect"),
                FaultCode::UndeclaredSideEffect,
                message,
                format!("add `{name}` to `side_effects`"),
            );
        }
        self.check_scope(&tool, at);
        Some(tool)
    }

    fn check_scope(&mut self, tool: &Tool, at: &At) {
        if tool.is_out_of(self.contract.security_scope.as_deref()) {
            let name = &tool.name;
            let system = &tool.systems[0];
            let message = format!("`{name}` reaches `{system}`, which is not declared");
            self.report.error(at, FaultCode::OutOfScope, message, format!("add `{system}` to `security_scope`"));
        }
    }

    /// A role that is a function has none of a model's keys.
    pub(super) fn check_function_role(&mut self, function: &str, task: &Task, at: &At, role_at: &At) {
        self.allow_only(
            role_at,
            &["function output_schema agent_id version queue latency_budget_ms stream"],
            "a role that is a function",
        );
        for (key, _) in [("prompt", &task.prompt), ("model", &task.model)].iter().filter(|(_, it)| it.is_some()) {
            let message = format!("`{key}` has no meaning for a role that is a function");
            self.report.error(
                &at.join(key),
                FaultCode::UnknownKey,
                message,
                "remove it; `with` shapes the function's input",
            );
        }
        let at = role_at.join("function");
        self.check_name(function, &at);
        let called =
            Tool::plain(function, Transport::Registered(function.to_owned()), Effect::Read, DEFAULT_TIMEOUT_MS);
        self.check_scope(&Tool { systems: vec![function.to_owned()], ..called }, &at);
    }

    /// Code is called as a pure tool of the step's own.
    pub(super) fn code_step(&mut self, task: &Task, written: &syntax::Code, id: &str, at: &At) {
        let code_at = at.join("code");
        let memory_mb = written.memory_mb.map_or(DEFAULT_MEMORY_MB, |it| it.get());
        let timeout_ms = written.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, NonZeroU64::get);
        self.at_most(Some(timeout_ms), MAX_TIMEOUT_MS, &code_at, "timeout_ms");
        self.at_most(Some(memory_mb.into()), MAX_MEMORY_MB, &code_at, "memory_mb");
        self.at_most(Some(written.source.len() as u64), MAX_SOURCE_BYTES, &code_at, "source");
        let code = quorate_plan::Script { language: written.language, source: written.source.clone(), memory_mb };
        let tool = Tool {
            systems: vec![SANDBOX.to_owned()],
            ..Tool::plain(id, Transport::Code(code), Effect::Pure, timeout_ms)
        };
        self.check_scope(&tool, &code_at);
        self.step(task, id, at, Action::Tool(ToolUse { tool: tool.into(), callback: None }), None, Shape::Unknown);
    }

    fn compensation(&mut self, undo: &syntax::Undo, at: &At) -> Compensation {
        self.check_tool_is_declared(&undo.tool, &at.join("tool"));
        if self.declared_tools().any(|(name, it)| {
            *name == undo.tool && (it.ask.is_some() || it.handoff.is_some() || it.knowledge.is_some())
        }) {
            self.report.error(
                &at.join("tool"),
                FaultCode::InvalidValue,
                "that tool undoes nothing",
                "name one that writes",
            );
        }
        let with = undo.with.clone().unwrap_or_else(|| json!({ARGUMENTS: ARGUMENTS, "result": "result"}));
        Compensation { tool: undo.tool.clone(), with: self.mapping(&with, &at.join("with")).0 }
    }

    fn transport(&mut self, written: &syntax::Tool, at: &At) -> Option<(Transport, Vec<String>)> {
        match (&written.http, &written.command, &written.mcp, &written.function) {
            (None, None, None, Some(function)) => {
                self.check_name(function, &at.join("function"));
                Some((Transport::Registered(function.clone()), vec![function.clone()]))
            }
            (Some(http), None, None, None) => self.http(http, &at.join("http")),
            (None, Some(syntax::Command { run, env }), None, None) if !run.is_empty() => {
                if run.iter().any(|word| word.contains("{{")) {
                    let remedy = "read the arguments from standard input, as JSON";
                    self.report.error(
                        &at.join("command").join("run"),
                        FaultCode::InvalidValue,
                        "a command line takes no values",
                        remedy,
                    );
                }
                Some((
                    Transport::Command { run: run.clone(), env: env.clone().unwrap_or_default() },
                    vec![run[0].clone()],
                ))
            }
            (None, None, Some(syntax::Mcp { server, tool }), None) => {
                Some((Transport::Mcp { server: server.clone(), tool: tool.clone() }, vec![server.clone()]))
            }
            _ => {
                if !["http", "command", "mcp", "function", "knowledge", "ask", "handoff"]
                    .iter()
                    .any(|key| self.report.is_set_aside(&at.join(key)))
                {
                    self.report.error(
                        at,
                        FaultCode::MissingKey,
                        "the tool needs exactly one way to be called",
                        "give `http`, `command`, `mcp`, `function`, `knowledge`, `ask` or `handoff`",
                    );
                }
                None
            }
        }
    }

    fn http(&mut self, http: &syntax::Http, at: &At) -> Option<(Transport, Vec<String>)> {
        let method = http.method.as_deref().unwrap_or("POST").to_uppercase();
        if !METHODS.contains(&method.as_str()) {
            self.report.error(
                &at.join("method"),
                FaultCode::InvalidValue,
                format!("`{method}` is no method"),
                suggest(&method, METHODS),
            );
        }
        let headers = http
            .headers
            .iter()
            .flatten()
            .map(|(name, value)| (name.clone(), self.pieces(value, &at.join("headers").join(name))));
        let headers = headers.collect::<Vec<_>>();
        let url = self.pieces(&http.url, &at.join("url"));
        for (name, _) in
            headers.iter().filter(|(name, _)| !quorate_plan::is_name(name) || name.eq_ignore_ascii_case("host"))
        {
            self.report.error(
                &at.join("headers").join(name),
                FaultCode::InvalidName,
                format!("`{name}` cannot be a header here"),
                "remove it",
            );
        }
        let Some(Piece::Literal(start)) = url.first() else { unreachable!("pieces begin with a literal") };
        let is_host_whole = url.len() == 1
            || start.split_once("://").is_some_and(|(_, rest)| rest.trim_start_matches('/').contains(['/', '?']));
        let parsed = url::Url::parse(start)
            .ok()
            .filter(|it| is_host_whole && it.scheme().starts_with("http") && it.password().is_none());
        let Some((host, port)) = parsed.and_then(|it| Some((it.host_str()?.to_owned(), it.port_or_known_default()?)))
        else {
            let remedy = "spell out http:// or https:// and the host, with no password; values and secrets may follow the first `/`";
            self.report.error(&at.join("url"), FaultCode::InvalidValue, "the URL has no fixed host", remedy);
            return None;
        };
        Some((Transport::Http { method, url, headers, query: None }, vec![host.clone(), format!("{host}:{port}")]))
    }

    /// Splits text at `{{ expression }}` and `${VARIABLE}`.
    fn pieces(&mut self, mut text: &str, at: &At) -> Vec<Piece> {
        let mut pieces = Vec::new();
        while let Some(start) = [text.find("{{"), text.find("${")].into_iter().flatten().min() {
            let is_secret = text[start..].starts_with('$');
            let Some((inside, rest)) = text[start + 2..].split_once(if is_secret { "}" } else { "}}" }) else {
                self.report.error(
                    at,
                    FaultCode::InvalidTemplate,
                    "a placeholder is not closed",
                    "write `{{ arguments.id }}` or `${VARIABLE}`",
                );
                break;
            };
            let piece =
                if is_secret { Piece::Secret(inside.to_owned()) } else { Piece::Value(self.expr(inside.trim(), at)) };
            pieces.extend([Piece::Literal(text[..start].to_owned()), piece]);
            text = rest;
        }
        pieces.push(Piece::Literal(text.to_owned()));
        pieces
    }

    pub(super) fn check_tool_is_declared(&mut self, name: &str, at: &At) {
        let is_faulty = self.report.is_set_aside(&at_tool(name))
            || self.report.is_set_aside(&At::default().join("tool_dependencies"));
        if !is_faulty && self.declared_tools().all(|(known, _)| known != name) {
            let remedy = suggest(name, self.declared_tools().map(|(known, _)| known.as_str()));
            self.report.error(at, FaultCode::UnknownTool, format!("the tool `{name}` is not declared"), remedy);
        }
    }

    /// Adds the step, if its `function_ref` names a tool.
    pub(super) fn tool_step(&mut self, task: &Task, id: &str, at: &At) -> bool {
        let Some(name) =
            task.function_ref.as_ref().filter(|name| self.document["tool_dependencies"].get(name).is_some())
        else {
            return false;
        };
        self.allow_only(&at.join("settings"), &[], "a step that calls a tool");
        let Some(tool) = self.tools.get(name).cloned() else {
            self.reveal(vec![(id.to_owned(), Shape::Unknown)], Shape::Unknown);
            return true;
        };
        let callback = task.callback.as_ref().map(|it| Callback {
            schema: it
                .schema
                .as_ref()
                .and_then(|schema| shorthand::schema(schema, &at.join("callback").join("schema"), self.report)),
            timeout_ms: it.timeout_ms.get(),
            secret_env: it.secret_env.clone(),
        });
        let tool = self.with_query_of_step(tool, task, id, at);
        let shape = Shape::of(callback.as_ref().map_or(&tool.output_schema, |it| &it.schema).as_ref());
        self.step(task, id, at, Action::Tool(ToolUse { tool: tool.clone(), callback }), tool.queue.clone(), shape);
        true
    }

    /// Adds the step that undoes writes, if any can be undone.
    pub(super) fn compensation_step(&mut self) -> Option<quorate_plan::NodeId> {
        let undo = self.tools.values().find_map(|tool| tool.compensation.as_ref())?;
        let queue =
            self.tools.get(&undo.tool).and_then(|tool| tool.queue.clone()).unwrap_or_else(|| self.workflow_id.clone());
        let step = Step { queue, accept_partial: true, ..self.plain_step(COMPENSATION.to_owned(), Action::Compensate) };
        Some(self.add_last(Kind::Step(step)))
    }
}
