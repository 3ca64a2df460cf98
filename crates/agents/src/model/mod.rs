//! One call to a provider. No other module knows the library that speaks their protocols.

mod failure;
mod settings;

use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use genai::ServiceTarget;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatResponse, JsonSpec, StopReason, Tool, ToolCall};
use quorate_wire::{Code, Error, Usage};
use serde_json::{Value, json};

pub(crate) use failure::{Failure, root_cause, wait_ms};
pub use settings::{ModelSettings, Models};

const DEFAULT_TIMEOUT_MS: u32 = 600_000;
/// Anthropic's protocol demands a cap.
const ANTHROPIC_MAX_TOKENS: u32 = 8192;
/// The library demands a key, even for a server that takes none.
const NO_KEY: &str = "no-key-is-set";

/// Made on first use, since loading the system's certificates takes longer than a stubbed run.
type Client = LazyLock<Result<genai::Client, String>>;

/// Chooses the process's one TLS provider. It must be called before any connection is made.
pub fn install_tls() {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but the other provider needs a long C build")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if it is installed already.
    let _ = provider.install_default();
}

pub(crate) fn http_client() -> Result<reqwest::Client, String> {
    install_tls();
    // A redirect would take keys and data to another host.
    let http =
        reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).redirect(reqwest::redirect::Policy::none());
    // With HTTP/2 all calls to a host share one connection, and queue unseen behind the server's limit on its streams.
    http.http1_only().build().map_err(|error| error.to_string())
}

fn client() -> Result<genai::Client, String> {
    genai::Client::builder().with_reqwest(http_client()?).build().map_err(|error| error.to_string())
}

pub(crate) enum Said {
    Text(String),
    Calls(Vec<ToolCall>),
}

pub struct Model {
    pub name: String,
    pub settings: ModelSettings,
    /// Or the variable that should have held its key.
    target: Result<ServiceTarget, String>,
    client: Arc<Client>,
}

#[derive(Clone)]
pub(crate) struct Request<'a> {
    pub system: String,
    pub messages: Vec<ChatMessage>,
    pub tools: Vec<Tool>,
    /// For the provider to hold the answer to.
    pub schema: Option<&'a Value>,
    /// The start of the answer, for the model to go on from.
    pub prefill: Option<String>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub sampling: quorate_plan::Sampling,
}

impl Request<'_> {
    /// A token is at least a byte. The rest is room for what providers put around messages and tools.
    pub fn most_tokens(&self) -> crate::Estimate {
        let messages = self.messages.iter().map(|message| message.size() + 16);
        let tools = self.tools.iter().map(|tool| tool.size() + 512);
        let schema = self.schema.map_or(0, |schema| schema.to_string().len());
        let input = self.system.len() + messages.chain(tools).sum::<usize>() + schema + 64;
        crate::Estimate { input: input as u64, output: self.max_tokens.unwrap_or_default().into() }
    }

    /// Leaves out what a provider may not take. Returns whether there was any such thing.
    pub fn loosen(&mut self) -> bool {
        self.schema.take().is_some() | self.prefill.take().is_some()
    }
}

impl Model {
    fn target(&self) -> Result<&ServiceTarget, Error> {
        let message = |variable| format!("the model `{}` needs a key in {variable}", self.name);
        self.target.as_ref().map_err(|variable| Error::fatal(Code::ModelNotConfigured, message(variable)))
    }

    /// Anthropic holds an answer to its schema, but other servers of its protocol may not. There, a small model keeps
    /// to the schema only if its answer is begun for it.
    pub(crate) fn prefill_for(&self, schema: &Value) -> Option<String> {
        let is_anthropic = self.target.as_ref().is_ok_and(|target| target.model.adapter_kind == AdapterKind::Anthropic);
        let field = schema["required"][0].as_str().filter(|_| is_anthropic && self.settings.base_url.is_some())?;
        let described = &schema["properties"][field];
        let is_text = described["type"] == "string" || described["enum"][0].is_string();
        Some(format!("{{{}:{}", Value::from(field), if is_text { " \"" } else { "" }))
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.settings.timeout_ms.map_or(DEFAULT_TIMEOUT_MS, u32::from).into())
    }

    /// For a million tokens in, and a million out.
    pub fn prices(&self) -> Option<(f64, f64)> {
        self.settings.input_price.zip(self.settings.output_price)
    }

    /// In millionths, if it has prices.
    pub fn cost(&self, input_tokens: u64, output_tokens: u64) -> Option<u64> {
        self.prices().map(|(input, output)| (input_tokens as f64 * input + output_tokens as f64 * output).ceil() as u64)
    }

    pub(crate) async fn call(&self, request: &Request<'_>, usage: &mut Usage) -> Result<Said, Failure> {
        let (client, target) = self.connection()?;
        let mut chat = ChatRequest::new(request.messages.clone()).with_system(&request.system);
        chat = chat.append_messages(request.prefill.iter().map(|start| ChatMessage::assistant(start.as_str())));
        chat.tools = Some(request.tools.clone()).filter(|tools| !tools.is_empty());
        let options = self.options(target.model.adapter_kind, request);
        usage.model_calls += 1;
        read(
            self.exchange(pin!(client.exec_chat(target.clone(), chat, Some(&options)))).await?,
            request.prefill.as_deref(),
            usage,
        )
    }

    pub(crate) async fn embed(&self, text: &str, usage: &mut Usage) -> Result<Vec<f32>, Failure> {
        let (client, target) = self.connection()?;
        usage.model_calls += 1;
        let response = self.exchange(pin!(client.embed(target.clone(), text, None))).await?;
        usage.input_tokens += response.usage.prompt_tokens.unwrap_or(0).max(0) as u64;
        response.into_vectors().pop().filter(|vector| !vector.is_empty()).ok_or_else(Failure::empty)
    }

    fn connection(&self) -> Result<(&genai::Client, &ServiceTarget), Error> {
        Ok((
            self.client.as_ref().as_ref().map_err(|fault| Error::fatal(Code::ModelNotConfigured, fault))?,
            self.target()?,
        ))
    }

    /// A future that is passed by value is held twice, for every call in flight.
    async fn exchange<T>(&self, call: Pin<&mut impl Future<Output = genai::Result<T>>>) -> Result<T, Failure> {
        let late =
            |_| Failure::outage(Code::ModelTimeout, "the provider did not answer within the model's `timeout_ms`");
        tokio::time::timeout(self.timeout(), call).await.map_err(late)?.map_err(|error| {
            let mut failure = Failure::of(error);
            // Some providers quote a key that they do not accept.
            for key in self.target.iter().flat_map(|target| target.auth.single_key_value()) {
                failure.error.message = failure.error.message.replace(&key, "[key]");
            }
            failure
        })
    }

    fn options(&self, protocol: AdapterKind, request: &Request) -> ChatOptions {
        let mut options = ChatOptions {
            temperature: request.temperature,
            top_p: request.sampling.top_p,
            stop_sequences: request.sampling.stop.clone(),
            ..ChatOptions::default()
        }
        .with_capture_raw_body(true);
        let schema =
            request.schema.filter(|it| self.settings.structured_output != Some(false) && it["type"] == "object");
        if protocol != AdapterKind::OpenAI {
            options.max_tokens =
                request.max_tokens.or((protocol == AdapterKind::Anthropic).then_some(ANTHROPIC_MAX_TOKENS));
            options.response_format = schema.map(|schema| JsonSpec::new("output", schema.clone()).into());
            return options;
        }
        // The library would send a strict schema, which forbids optional fields, and guess the cap's field.
        let mut fields = json!({});
        if let Some(schema) = schema {
            fields["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schema}});
        }
        let penalties = [
            ("frequency_penalty", request.sampling.frequency_penalty),
            ("presence_penalty", request.sampling.presence_penalty),
        ];
        penalties
            .into_iter()
            .filter(|(_, penalty)| penalty.is_some())
            .for_each(|(field, penalty)| fields[field] = json!(penalty));
        if let Some(most) = request.max_tokens {
            let usual = if self.settings.base_url.is_none() && self.settings.model.to_lowercase().starts_with("openai/")
            {
                "max_completion_tokens"
            } else {
                "max_tokens"
            };
            fields[self.settings.max_tokens_field.as_deref().unwrap_or(usual)] = most.into();
        }
        options.with_extra_body(fields)
    }
}

fn read(response: ChatResponse, prefill: Option<&str>, usage: &mut Usage) -> Result<Said, Failure> {
    let tokens = |count: Option<i32>| count.unwrap_or(0).max(0) as u64;
    usage.input_tokens += tokens(response.usage.prompt_tokens);
    usage.output_tokens += tokens(response.usage.completion_tokens);
    if let Some(failure) = response.captured_raw_body.as_ref().and_then(Failure::in_body) {
        return Err(failure);
    }
    let mut text = response.texts().concat();
    if let Some(start) = prefill {
        // Some servers repeat the start, and some do not. What a model adds after the value is no part of its answer.
        text = format!("{start}{}", text.strip_prefix(start).unwrap_or(&text));
        if let Some(Ok(value)) = serde_json::Deserializer::from_str(&text).into_iter::<Value>().next() {
            return Ok(Said::Text(value.to_string()));
        }
    }
    match (&response.stop_reason.clone(), text) {
        (Some(StopReason::MaxTokens(_)), _) => Err(Failure::truncated()),
        (Some(StopReason::ContentFilter(reason)), _) => Err(Failure::refused(reason)),
        _ if !response.tool_calls().is_empty() => Ok(Said::Calls(response.into_tool_calls())),
        (_, text) if text.trim().is_empty() => Err(Failure::empty()),
        (_, text) => Ok(Said::Text(text)),
    }
}
