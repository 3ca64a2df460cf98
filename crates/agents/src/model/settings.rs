//! Models as `quorate.toml` names them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use genai::adapter::AdapterKind;
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use quorate_plan::Agent;
use quorate_wire::{Code, Error};
use reqwest::Url;
use serde::Deserialize;

use super::{Client, Model};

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
    /// The field that caps the answer's length, for servers that speak OpenAI's protocol.
    pub max_tokens_field: Option<String>,
    /// `false` keeps an output schema to the prompt.
    pub structured_output: Option<bool>,
    /// For a million tokens.
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
}

struct Provider {
    name: &'static str,
    protocol: AdapterKind,
    base_url: Option<&'static str>,
    key_variable: Option<&'static str>,
}

const PROVIDERS: [Provider; 5] = {
    use AdapterKind::{Anthropic, Gemini, OpenAI};
    const fn provider(
        name: &'static str,
        protocol: AdapterKind,
        base_url: Option<&'static str>,
        key_variable: Option<&'static str>,
    ) -> Provider {
        Provider { name, protocol, base_url, key_variable }
    }
    [
        provider("openai", OpenAI, Some("https://api.openai.com"), Some("OPENAI_API_KEY")),
        provider("anthropic", Anthropic, Some("https://api.anthropic.com"), Some("ANTHROPIC_API_KEY")),
        provider("gemini", Gemini, Some("https://generativelanguage.googleapis.com"), Some("GEMINI_API_KEY")),
        provider("ollama", OpenAI, Some("http://127.0.0.1:11434"), None),
        provider("openai-compatible", OpenAI, None, None),
    ]
};

#[derive(Default)]
pub struct Models {
    by_name: BTreeMap<String, Model>,
    /// The `default` model stands in for any `provider/model` that a plan names and that is not set up.
    pub default_replaces_vendors: bool,
}

impl Models {
    /// `variable` reads the environment.
    pub fn new(
        settings: BTreeMap<String, ModelSettings>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let client: Arc<Client> = Arc::new(LazyLock::new(super::client));
        let model = |(name, settings): (String, ModelSettings)| {
            let target = target(&settings, &variable).map_err(|fault| format!("the model `{name}`: {fault}"))?;
            Ok((name.clone(), Model { name, settings, target, client: client.clone() }))
        };
        settings
            .into_iter()
            .map(model)
            .collect::<Result<_, String>>()
            .map(|by_name| Self { by_name, default_replaces_vendors: false })
    }

    pub fn get(&self, name: &str) -> Option<&Model> {
        self.by_name
            .get(name)
            .or_else(|| self.by_name.get("default").filter(|_| self.default_replaces_vendors && name.contains('/')))
    }

    /// The variables that keys are read from.
    pub fn key_variables(&self) -> impl Iterator<Item = String> {
        let usual = PROVIDERS.iter().filter_map(|provider| Some(provider.key_variable?.to_owned()));
        usual.chain(self.by_name.values().filter_map(|model| model.settings.api_key_env.clone()))
    }

    /// The agent's model and its fallback.
    pub fn for_agent(&self, agent: &Agent) -> Result<(&Model, Option<&Model>), Error> {
        let find = |name: &str| self.named(name, &format!("the role `{}`", agent.role));
        Ok((find(&agent.model)?, agent.fallback_model.as_deref().map(find).transpose()?))
    }

    pub(crate) fn named(&self, name: &str, user: &str) -> Result<&Model, Error> {
        let remedy = match name {
            "default" => "set QUORATE_MODEL=provider/model".to_owned(),
            _ if name.contains('/') => {
                format!("give the worker `--project`, or add [models.\"{name}\"] to quorate.toml")
            }
            _ => format!("add [models.{name}] to quorate.toml"),
        };
        let message = format!("{user} needs the model `{name}`; {remedy}, or stub the role in a draft");
        let model = self.get(name).ok_or_else(|| Error::fatal(Code::ModelNotConfigured, message))?;
        model.target().map(|_| model)
    }
}

/// The inner error names a key's variable that is not set. That matters only to those who call the model.
fn target(
    settings: &ModelSettings,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Result<ServiceTarget, String>, String> {
    let (provider, model) = settings.model.split_once('/').unwrap_or_default();
    let provider =
        PROVIDERS.iter().find(|it| it.name.eq_ignore_ascii_case(provider) && !model.is_empty()).ok_or_else(|| {
            format!(
                "`{}` is not provider/model; the providers are {}",
                settings.model,
                PROVIDERS.map(|it| it.name).join(", ")
            )
        })?;
    if settings.max_tokens_field.is_some() && provider.protocol != AdapterKind::OpenAI {
        return Err("`max_tokens_field` is only for servers that speak OpenAI's protocol".to_owned());
    }
    if settings.input_price.iter().chain(&settings.output_price).any(|price| !(0.0..=1e9).contains(price)) {
        return Err("a price is a number from 0 up".to_owned());
    }
    let url = settings.base_url.as_deref().or(provider.base_url).ok_or("it needs a `base_url`")?;
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or("its `base_url` must start with http:// or https://")?;
    url.set_path(&match url.path().trim_end_matches('/') {
        "" if provider.protocol == AdapterKind::Gemini => "/v1beta/".to_owned(),
        "" => "/v1/".to_owned(),
        path => format!("{path}/"),
    });
    let key_variable = settings.api_key_env.as_deref().or(provider.key_variable);
    let key = key_variable.and_then(variable).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    // A server of one's own often takes no key.
    let needs_key = settings.base_url.is_none() || settings.api_key_env.is_some();
    if let Some(name) = key_variable.filter(|_| key.is_none() && needs_key) {
        return Ok(Err(name.to_owned()));
    }
    Ok(Ok(ServiceTarget {
        endpoint: Endpoint::from_owned(url.to_string()),
        auth: AuthData::from_single(key.unwrap_or_else(|| super::NO_KEY.to_owned())),
        model: ModelIden::new(provider.protocol, model),
    }))
}
