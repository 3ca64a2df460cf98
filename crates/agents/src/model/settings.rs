//! Models as `quorate.toml` names them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use quorate_plan::{Agent, Effort};
use quorate_wire::{Code, Error};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::endpoint::{Endpoint, PROVIDERS, variables_in};
use super::{LazyClient, Model, Protocol};

/// What Quorate says in a body is not for `body` to replace.
const OWN_FIELDS: [&str; 9] =
    ["model", "messages", "input", "contents", "system", "instructions", "systemInstruction", "tools", "stream"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    /// `provider/model`.
    pub model: String,
    pub base_url: Option<String>,
    /// The variable that holds the key, if it is not the provider's usual one.
    pub api_key_env: Option<String>,
    /// Over the whole fleet.
    pub max_concurrency: Option<NonZeroU32>,
    pub requests_per_minute: Option<NonZeroU32>,
    pub timeout_ms: Option<NonZeroU32>,
    /// Which of OpenAI's two protocols to speak.
    pub protocol: Option<Protocol>,
    /// The field that caps the answer's length, in chat completions.
    pub max_tokens_field: Option<String>,
    /// Whether an output schema also goes to the provider's structured output.
    pub structured_output: Option<bool>,
    /// For roles that name none.
    pub effort: Option<Effort>,
    /// For the models of Anthropic and Gemini that take a budget for thinking, and no effort.
    pub thinking_tokens: Option<NonZeroU32>,
    /// The size of its context. It bounds a conversation's history, and is the one size that Ollama is asked for.
    pub context_tokens: Option<NonZeroU32>,
    /// For Anthropic, which caches only when it is asked to.
    pub prompt_caching: Option<bool>,
    /// `${NAME}` in a value stands for a variable.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// It is merged into the body of every request.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// For a million tokens.
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
    pub cached_input_price: Option<f64>,
    pub cache_write_price: Option<f64>,
    /// What a call in a batch costs, as a share of those prices.
    pub batch_price_factor: Option<f64>,
    /// A batch is sent when no call has joined it for so long.
    pub batch_gather_ms: Option<NonZeroU32>,
    /// How often the provider is asked about an open batch.
    pub batch_poll_ms: Option<NonZeroU32>,
}

impl ModelSettings {
    /// Refuses what would have no effect.
    fn check(&self, protocol: Protocol) -> Result<(), String> {
        use Protocol::{Anthropic, Chat, Gemini, Responses};
        const WITH_BATCHES: &[Protocol] = &[Chat, Responses, Anthropic, Gemini];
        let only_for: [(&str, bool, &[Protocol], &str); 7] = [
            ("protocol", self.protocol.is_some(), &[Chat, Responses], "openai and openai-compatible"),
            ("max_tokens_field", self.max_tokens_field.is_some(), &[Chat], "chat completions"),
            ("thinking_tokens", self.thinking_tokens.is_some(), &[Anthropic, Gemini], "anthropic and gemini"),
            ("prompt_caching", self.prompt_caching.is_some(), &[Anthropic], "anthropic"),
            ("batch_price_factor", self.batch_price_factor.is_some(), WITH_BATCHES, "providers with a batch API"),
            ("batch_gather_ms", self.batch_gather_ms.is_some(), WITH_BATCHES, "providers with a batch API"),
            ("batch_poll_ms", self.batch_poll_ms.is_some(), WITH_BATCHES, "providers with a batch API"),
        ];
        if let Some((key, .., users)) = only_for.iter().find(|(_, is_set, fit, _)| *is_set && !fit.contains(&protocol))
        {
            return Err(format!("`{key}` is only for {users}"));
        }
        if let Some(name) = OWN_FIELDS.into_iter().find(|name| self.body.contains_key(*name)) {
            return Err(format!("`body` cannot set `{name}`"));
        }
        let of_cache = self.cached_input_price.iter().chain(&self.cache_write_price);
        if of_cache.clone().next().is_some() && self.input_price.zip(self.output_price).is_none() {
            return Err("a price for the cache needs `input_price` and `output_price`".to_owned());
        }
        if of_cache.chain(&self.input_price).chain(&self.output_price).any(|price| !(0.0..=1e9).contains(price)) {
            return Err("a price is a number from 0 up".to_owned());
        }
        if self.batch_price_factor.is_some_and(|factor| !(0.0..=1.0).contains(&factor)) {
            return Err("`batch_price_factor` is a number from 0 to 1".to_owned());
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Models {
    by_name: BTreeMap<String, Model>,
    /// The `default` model stands in for any `provider/model` that a plan names and that is not set up.
    pub default_replaces_vendors: bool,
    /// A model whose provider's key is there.
    suggestion: Option<&'static str>,
}

impl Models {
    /// `variable` reads the environment.
    pub fn new(
        settings: BTreeMap<String, ModelSettings>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let client = Arc::new(LazyClient::default());
        let mut by_name = BTreeMap::new();
        for (name, settings) in settings {
            let of_model = |fault| format!("the model `{name}`: {fault}");
            let endpoint = Endpoint::new(&settings, &variable).map_err(of_model)?;
            settings.check(endpoint.protocol).map_err(of_model)?;
            let model =
                Model { name: name.clone(), settings, endpoint, client: client.clone(), refused: Default::default() };
            by_name.insert(name, model);
        }
        let has_key = |name| variable(name).is_some_and(|key| !key.trim().is_empty());
        let suggestion = PROVIDERS.iter().find(|it| it.key_variable.is_some_and(has_key)).and_then(|it| it.first_model);
        Ok(Self { by_name, default_replaces_vendors: false, suggestion })
    }

    pub fn get(&self, name: &str) -> Option<&Model> {
        self.by_name
            .get(name)
            .or_else(|| self.by_name.get("default").filter(|_| self.default_replaces_vendors && name.contains('/')))
    }

    /// Those that have their keys.
    pub fn usable(&self) -> impl Iterator<Item = &Model> {
        self.by_name.values().filter(|model| model.endpoint.missing_variable.is_none())
    }

    /// The variables that keys are read from.
    pub fn key_variables(&self) -> impl Iterator<Item = String> {
        let usual = PROVIDERS.iter().filter_map(|provider| Some(provider.key_variable?.to_owned()));
        let settings = || self.by_name.values().map(|model| &model.settings);
        let in_headers = settings().flat_map(|it| it.headers.values()).flat_map(|value| variables_in(value));
        usual.chain(settings().filter_map(|it| it.api_key_env.clone())).chain(in_headers.map(str::to_owned))
    }

    /// The agent's model and its fallback.
    pub fn for_agent(&self, agent: &Agent) -> Result<(&Model, Option<&Model>), Error> {
        let find = |name: &str| self.named(name, &format!("the role `{}`", agent.role));
        Ok((find(&agent.model)?, agent.fallback_model.as_deref().map(find).transpose()?))
    }

    /// The one that is set up as this `provider/model`, under whatever name.
    pub fn for_collection(&self, model: &str) -> Result<&Model, Error> {
        let name = self.by_name.values().find(|it| it.settings.model == model).map(|it| &it.name);
        let message = format!("the collection is embedded by {model}; add it to quorate.toml, under [models]");
        self.named(name.ok_or_else(|| Error::fatal(Code::ModelNotConfigured, message))?, "the collection")
    }

    pub fn named(&self, name: &str, user: &str) -> Result<&Model, Error> {
        let remedy = match name {
            "default" => format!("set QUORATE_MODEL={}", self.suggestion.unwrap_or("provider/model")),
            _ if name.contains('/') => {
                format!("give the worker `--project`, or add [models.\"{name}\"] to quorate.toml")
            }
            _ => format!("add [models.{name}] to quorate.toml"),
        };
        let message = format!("{user} needs the model `{name}`; {remedy}, or stub the role in a draft");
        let model = self.get(name).ok_or_else(|| Error::fatal(Code::ModelNotConfigured, message))?;
        match &model.endpoint.missing_variable {
            None => Ok(model),
            Some(variable) => Err(Error::fatal(
                Code::ModelNotConfigured,
                format!("the model `{}` needs a key in {variable}", model.name),
            )),
        }
    }
}
