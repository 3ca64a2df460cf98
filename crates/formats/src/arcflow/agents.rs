//! An ArcFlow agent: its context, its provider, its tools and its memory.

use std::sync::Arc;

use quorate_plan::{Agent, Convention, Effect, Memory, Schema, Template, Tool, Transport};

use super::compile::Compiler;
use super::syntax::{self, Context, Prior};
use crate::FaultCode;
use crate::build::{fixed, quoted};
use crate::source::At;

const DEFAULT_PRIOR_CHARACTERS: u32 = 4096;
const DEFAULT_TOOL_CALLS: u32 = 5;
const TOOL_TIMEOUT_MS: u64 = 600_000;
const WINDOW: u32 = 10;
const DEFAULT_TOP_K: u32 = 5;
const DEFAULT_EMBEDDING: &str = "openai/text-embedding-3-small";

/// It reads `{input, prior_steps, graph_state}`, and `reply` if a job has sent the step back.
fn context(policy: Context) -> Option<Template> {
    let prior = policy.include_prior_steps.unwrap_or(Prior::All);
    let most = policy.max_prior_step_chars.unwrap_or(DEFAULT_PRIOR_CHARACTERS);
    let shown = match prior {
        Prior::All => "true",
        Prior::Last => "loop.last",
        Prior::None => "false",
    };
    let input = if policy.include_run_input == Some(false) { "" } else { "## Run input\n{{ previous.input }}\n\n" };
    let lines = format!(
        "{{% for it in previous.prior_steps %}}{{% if {shown} %}}Step {{{{ loop.index }}}}: {{{{ it }}}}\n{{% endif %}}{{% endfor %}}"
    );
    let sections = format!(
        "{input}{{% set lines %}}{lines}{{% endset %}}{{% if lines %}}## Prior steps\n{{{{ lines[:{most}] | trim }}}}\n\n{{% endif %}}\
         {{% if previous.graph_state %}}## Graph state\n{{{{ previous.graph_state }}}}\n\n{{% endif %}}\
         {{% if previous.reply %}}## Tool results\n{{{{ previous.reply }}}}{{% endif %}}"
    );
    Template::parse(&format!("{{% set all %}}{sections}{{% endset %}}{{{{ all | trim or 'Begin.' }}}}")).ok()
}

impl Compiler<'_, '_> {
    pub(super) fn agent(&mut self, written: &syntax::Agent, at: &At) -> Agent {
        let provider = written.provider.as_ref().or(self.request.provider_config.as_ref());
        let model = provider.map_or("default".to_owned(), |it| {
            self.project.add_model(&it.provider_id, &it.model, None, it.api_key_env.as_deref()).0
        });
        let params = provider.and_then(|it| it.params).unwrap_or_default();
        let execution = written.tool_execution.as_ref();
        if execution.and_then(|it| it.mode.as_ref()).is_some_and(|mode| mode.to_lowercase().contains("eager")) {
            self.report.has_no_effect(
                at,
                format!(
                    "the agent `{}`: `legacy_eager` is not supported, so the model chooses its tools",
                    written.name
                ),
            );
        }
        // Instructions are plain text, whatever braces they hold.
        let instructions = written.instructions.replace('{', "{{ '{' }}");
        Agent {
            role: written.name.clone(),
            task_class: Some(written.role.clone()).filter(|role| !role.is_empty()),
            agent_id: written.id.clone(),
            version: self.version.to_string(),
            instructions: Template::parse(&instructions).ok().filter(|_| !instructions.trim().is_empty()),
            prompt: context(written.context.unwrap_or_default()),
            answers_in_text: true,
            temperature: params.temperature,
            max_output_tokens: params.max_tokens,
            tools: written.tools.iter().flatten().map(|tool| self.tool(tool, at)).collect(),
            max_tool_calls: execution.and_then(|it| it.max_iterations).unwrap_or(DEFAULT_TOOL_CALLS).min(500),
            memory: written.memory_config.as_ref().map(|memory| self.memory(memory, written, at)),
            model,
            ..Agent::default()
        }
    }

    fn tool(&mut self, written: &syntax::Tool, at: &At) -> Arc<Tool> {
        let schema = written.input_schema.clone().map(Schema::parse).transpose();
        let schema = schema.map_err(|fault| {
            self.report.error(
                at,
                FaultCode::InvalidSchema,
                format!("the tool `{}`: {fault}", written.name),
                "correct its `input_schema`",
            )
        });
        let transport =
            Transport::Function { host: self.id.clone(), name: written.name.clone(), convention: Convention::Plain };
        let tool = Tool::plain(&written.name, transport, Effect::Read, TOOL_TIMEOUT_MS);
        let tool = Arc::new(Tool {
            description: written.description.clone(),
            input_schema: schema.unwrap_or_default(),
            ..tool
        });
        self.tools.insert(tool.name.clone(), tool.clone());
        tool
    }

    fn memory(&mut self, written: &syntax::Memory, agent: &syntax::Agent, at: &At) -> Memory {
        let kind = written.memory_type.to_lowercase();
        let retrieval = written.retrieval.as_ref();
        let owner = match &*written.scope.as_deref().unwrap_or("agent").to_lowercase() {
            "global" => String::new(),
            "workflow" => self.id.clone(),
            _ => format!("{} {}", self.id, agent.id),
        };
        let shared = owner.is_empty().then(|| "arcflow".to_owned());
        let namespace =
            Some(fixed(&quoted(&format!("arcflow {owner} {}", written.namespace.as_deref().unwrap_or_default()))));
        if retrieval.and_then(|it| it.mode.as_ref()).is_some_and(|mode| !mode.eq_ignore_ascii_case("dense")) {
            self.report
                .has_no_effect(at, format!("the agent `{}`: retrieval is dense, whatever its `mode`", agent.name));
        }
        match &*kind {
            "persistent" => Memory { namespace, shared, window: WINDOW, recall: None },
            "vector" => {
                let (vendor, model) =
                    written.embedding.as_deref().unwrap_or(DEFAULT_EMBEDDING).split_once('/').unwrap_or_default();
                let most = retrieval.and_then(|it| it.top_k).unwrap_or(DEFAULT_TOP_K).min(100);
                Memory { namespace, shared, window: 0, recall: Some((most, self.project.add_embedding(vendor, model))) }
            }
            other => {
                if other == "shared" {
                    self.report.has_no_effect(
                        at,
                        format!("the agent `{}`: its memory is its own, and others see only its outputs", agent.name),
                    );
                } else if other != "session" {
                    self.report.error(
                        at,
                        FaultCode::InvalidValue,
                        format!("`{other}` is no `memory_type`"),
                        "use session, shared, persistent or vector",
                    );
                }
                Memory { namespace: None, shared: None, window: WINDOW, recall: None }
            }
        }
    }
}
