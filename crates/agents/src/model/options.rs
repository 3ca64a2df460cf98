//! What a call asks of one model: the role's wishes, the model's settings, and what its provider has refused before.

use std::collections::HashSet;
use std::sync::MutexGuard;
use std::time::Duration;

use quorate_plan::Effort;
use serde_json::Value;

use super::protocol::Options;
use super::{Model, Protocol, Request};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const TIMEOUT_WITH_HIGH_EFFORT: Duration = Duration::from_secs(1800);
/// Anthropic's protocol demands a cap, and its models may think unasked.
const ANTHROPIC_MAX_TOKENS: u32 = 16_000;
/// For a role that has no cap of its own, under another workflow's budget.
const BUDGETED_MAX_TOKENS: u32 = 4096;

/// What a request can do without.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Extra {
    Temperature,
    TopP,
    PromptCaching,
    StreamUsage,
    EncryptedThoughts,
    /// A turn that another model wrote, with no thoughts in it. DeepSeek demands some.
    ThoughtlessTurns,
}

/// With the effort of the request, since some models take a temperature only while they do not think.
pub(super) type Refusal = (Extra, Option<Effort>);

/// How a provider's complaint names each, in lower case, and the text by which a body shows that it has it.
const EXTRAS: [(Extra, &str, &str); 7] = [
    (Extra::Temperature, "temperature", "\"temperature\":"),
    (Extra::TopP, "top_p", "\"top_p\":"),
    (Extra::TopP, "topp", "\"topP\":"),
    (Extra::PromptCaching, "cache_control", "\"cache_control\":"),
    (Extra::StreamUsage, "stream_options", "\"stream_options\":"),
    (Extra::EncryptedThoughts, "encrypted content is not supported", "\"include\":"),
    (Extra::ThoughtlessTurns, "reasoning_content", "\"tool_calls\":"),
];

/// What a default cap grows by.
fn room_to_think(effort: Option<Effort>) -> u32 {
    match effort {
        None | Some(Effort::None) => 0,
        Some(Effort::Minimal | Effort::Low | Effort::Medium | Effort::High) => 16_000,
        Some(Effort::Xhigh | Effort::Max) => 48_000,
    }
}

impl Model {
    fn refused(&self) -> MutexGuard<'_, HashSet<Refusal>> {
        self.refused.lock().expect("nothing panics while it holds the lock")
    }

    fn effort_for(&self, request: &Request) -> Option<Effort> {
        request.effort.or(self.settings.effort)
    }

    /// Leaves out from now on what the complaint names. Returns whether the body had any such thing.
    pub(crate) fn learn_from_refusal(&self, request: &Request, body: &str, complaint: &str) -> bool {
        let complaint = complaint.to_lowercase();
        let effort = self.effort_for(request);
        let named = EXTRAS.into_iter().filter(|(_, name, field)| complaint.contains(name) && body.contains(field));
        self.refused().extend(named.map(|(extra, ..)| (extra, effort)));
        // The field may be part of a schema, or of the settings' own `body`.
        self.prepare(request).is_ok_and(|plainer| plainer.body() != body)
    }

    /// Responses has no stop words and no penalties.
    pub(super) fn protocol_for(&self, request: &Request) -> Protocol {
        let sampling = &request.sampling;
        let has_penalty = sampling.frequency_penalty.into_iter().chain(sampling.presence_penalty).any(|it| it != 0.0);
        match self.endpoint.protocol {
            Protocol::Responses if has_penalty || !sampling.stop.is_empty() => Protocol::Chat,
            protocol => protocol,
        }
    }

    pub(super) fn timeout_for(&self, effort: Option<Effort>) -> Duration {
        let usual = if effort >= Some(Effort::High) { TIMEOUT_WITH_HIGH_EFFORT } else { DEFAULT_TIMEOUT };
        self.settings.timeout_ms.map_or(usual, |ms| Duration::from_millis(ms.get().into()))
    }

    /// Directly, or through Azure or a proxy. People also call a server of their own `openai/`.
    fn is_served_by_openai(&self) -> bool {
        let name = &self.endpoint.model;
        let is_closed_model = name.starts_with("ft:") || (name.starts_with("gpt-") && !name.starts_with("gpt-oss"));
        self.endpoint.is_openai && (self.settings.base_url.is_none() || is_closed_model)
    }

    fn schema_for<'a>(&self, request: &Request<'a>) -> Option<&'a Value> {
        // Servers of one's own hold every token to the schema, so their models could never ask for a tool.
        let allows_tools = match self.endpoint.protocol {
            Protocol::Chat => self.is_served_by_openai(),
            Protocol::Responses | Protocol::Anthropic | Protocol::Gemini => true,
            Protocol::Ollama => false,
        };
        let is_sent = self.settings.structured_output.unwrap_or(allows_tools || request.tools.is_empty());
        request.schema.filter(|schema| is_sent && schema["type"] == "object")
    }

    fn max_tokens_for(&self, request: &Request, thinking_tokens: Option<u32>) -> Option<u32> {
        let is_anthropic = self.endpoint.protocol == Protocol::Anthropic;
        let usual = request.needs_cap.then_some(BUDGETED_MAX_TOKENS).or(is_anthropic.then_some(ANTHROPIC_MAX_TOKENS));
        match thinking_tokens {
            Some(thoughts) => request.max_tokens.or(usual).map(|answer| answer.saturating_add(thoughts)),
            None => request.max_tokens.or(usual.map(|answer| answer + room_to_think(self.effort_for(request)))),
        }
    }

    pub(super) fn options_for<'a>(&'a self, request: &Request<'a>) -> Options<'a> {
        let settings = &self.settings;
        let effort = self.effort_for(request);
        let refused = self.refused();
        let takes = |extra| !refused.contains(&(extra, effort));
        let thinking_tokens = settings.thinking_tokens.map(u32::from).filter(|_| effort != Some(Effort::None));
        let wants_new_field = self.endpoint.is_openai && (settings.base_url.is_none() || effort.is_some());
        let usual_field = if wants_new_field { "max_completion_tokens" } else { "max_tokens" };
        Options {
            model: &self.endpoint.model,
            schema: self.schema_for(request),
            max_tokens: self.max_tokens_for(request, thinking_tokens),
            max_tokens_field: settings.max_tokens_field.as_deref().unwrap_or(usual_field),
            temperature: request.temperature.filter(|_| takes(Extra::Temperature)),
            top_p: request.sampling.top_p.filter(|_| takes(Extra::TopP)),
            effort,
            thinking_tokens,
            context_tokens: settings.context_tokens.map(u32::from),
            caches_prompt: settings.prompt_caching != Some(false) && takes(Extra::PromptCaching),
            asks_for_stream_usage: takes(Extra::StreamUsage),
            asks_for_encrypted_thoughts: takes(Extra::EncryptedThoughts),
            pads_thoughts: !takes(Extra::ThoughtlessTurns),
        }
    }

    /// Anthropic holds an answer to its schema, but other servers of its protocol may not. There, a small model keeps
    /// to the schema only if its answer is begun for it. An answer that is begun has no thoughts and calls no tool.
    pub(crate) fn prefill_for(&self, request: &Request) -> Option<String> {
        let is_other_server = self.endpoint.protocol == Protocol::Anthropic && self.settings.base_url.is_some();
        let thinks = self.effort_for(request) > Some(Effort::None) || self.settings.thinking_tokens.is_some();
        let schema = request.schema.filter(|_| is_other_server && !thinks && request.tools.is_empty())?;
        let field = schema["required"][0].as_str()?;
        let described = &schema["properties"][field];
        let is_text = described["type"] == "string" || described["enum"][0].is_string();
        Some(format!("{{{}:{}", Value::from(field), if is_text { " \"" } else { "" }))
    }
}
