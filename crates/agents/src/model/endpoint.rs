//! Where a model is served, and the headers that its calls bear.

use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{ModelSettings, Protocol};
use crate::tools::Redactor;

pub(super) struct Provider {
    name: &'static str,
    protocol: Protocol,
    base_url: Option<&'static str>,
    pub key_variable: Option<&'static str>,
    /// A small model of its own, to suggest to whoever has named none.
    pub first_model: Option<&'static str>,
}

pub(super) const PROVIDERS: [Provider; 5] = [
    Provider {
        name: "openai",
        protocol: Protocol::Responses,
        base_url: Some("https://api.openai.com"),
        key_variable: Some("OPENAI_API_KEY"),
        first_model: Some("openai/gpt-4o-mini"),
    },
    Provider {
        name: "anthropic",
        protocol: Protocol::Anthropic,
        base_url: Some("https://api.anthropic.com"),
        key_variable: Some("ANTHROPIC_API_KEY"),
        first_model: Some("anthropic/claude-haiku-4-5"),
    },
    Provider {
        name: "gemini",
        protocol: Protocol::Gemini,
        base_url: Some("https://generativelanguage.googleapis.com"),
        key_variable: Some("GEMINI_API_KEY"),
        first_model: Some("gemini/gemini-flash-latest"),
    },
    Provider {
        name: "ollama",
        protocol: Protocol::Ollama,
        base_url: Some("http://127.0.0.1:11434"),
        key_variable: None,
        first_model: None,
    },
    Provider {
        name: "openai-compatible",
        protocol: Protocol::Chat,
        base_url: None,
        key_variable: None,
        first_model: None,
    },
];

pub(super) struct Endpoint {
    pub protocol: Protocol,
    /// The provider's name for the model.
    pub model: String,
    /// The settings name the provider itself, and not just its protocol.
    pub is_openai: bool,
    base: Url,
    pub headers: HeaderMap,
    pub redactor: Arc<Redactor>,
    /// It should have held a key. That matters only to those who call the model.
    pub missing_variable: Option<String>,
}

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("a valid pattern"));

pub(super) fn variables_in(header: &str) -> impl Iterator<Item = &str> {
    VARIABLE.captures_iter(header).map(|found| found.extract::<1>().1[0])
}

fn provider_of(model: &str) -> Result<(&'static Provider, &str), String> {
    let (provider, name) = model.split_once('/').unwrap_or_default();
    match PROVIDERS.iter().find(|it| it.name.eq_ignore_ascii_case(provider)) {
        Some(provider) if !name.is_empty() => Ok((provider, name)),
        _ => Err(format!(
            "`{model}` is not provider/model; the providers are {}",
            PROVIDERS.map(|it| it.name).join(", ")
        )),
    }
}

fn base_of(written: &str, protocol: Protocol) -> Result<Url, String> {
    let url = Url::parse(written).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or("its `base_url` must start with http:// or https://")?;
    url.set_path(&match (url.path().trim_end_matches('/'), protocol) {
        (path, Protocol::Ollama) => format!("{}/", path.trim_end_matches("/v1").trim_end_matches("/api")),
        ("", Protocol::Gemini) => "/v1beta/".to_owned(),
        ("", _) => "/v1/".to_owned(),
        (path, _) => format!("{path}/"),
    });
    Ok(url)
}

fn protocol_of(provider: &Provider, settings: &ModelSettings) -> Protocol {
    // Few other servers have Responses, and only chat completions has a field for the cap to be named.
    let needs_chat = settings.base_url.is_some() || settings.max_tokens_field.is_some();
    match provider.protocol {
        Protocol::Responses | Protocol::Chat if let Some(chosen) = settings.protocol => chosen,
        Protocol::Responses if needs_chat => Protocol::Chat,
        usual => usual,
    }
}

impl Endpoint {
    /// `variable` reads the environment.
    pub fn new(settings: &ModelSettings, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let (provider, model) = provider_of(&settings.model)?;
        let protocol = protocol_of(provider, settings);
        let base =
            base_of(settings.base_url.as_deref().or(provider.base_url).ok_or("it needs a `base_url`")?, protocol)?;

        let mut secrets: Vec<String> = base.password().map(str::to_owned).into_iter().collect();
        let mut missing_variable = None;
        let mut secret = |name: &str| {
            let value = variable(name).map(|value| value.trim().to_owned()).unwrap_or_default();
            if value.is_empty() {
                missing_variable.get_or_insert(name.to_owned());
            }
            secrets.push(value.clone());
            value
        };
        // A provider's usual key is for that provider alone.
        let is_own_host = provider.base_url == Some(&base.origin().ascii_serialization());
        let key = settings.api_key_env.as_deref().or(provider.key_variable.filter(|_| is_own_host)).map(&mut secret);
        let usual = protocol.headers(key.as_deref()).into_iter();
        let mut fill = |value| VARIABLE.replace_all(value, |found: &Captures| secret(&found[1])).into_owned();
        let mut headers = HeaderMap::new();
        for (name, value) in usual.chain(settings.headers.iter().map(|(name, value)| (&**name, fill(value)))) {
            let malformed = || format!("the header `{name}` is malformed");
            let mut value = HeaderValue::from_str(&value).map_err(|_| malformed())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| malformed())?, value);
        }
        Ok(Self {
            protocol,
            model: model.to_owned(),
            is_openai: provider.protocol == Protocol::Responses,
            base,
            headers,
            redactor: Redactor::new(secrets.iter().map(String::as_str)).into(),
            missing_variable,
        })
    }

    /// The base's own query stays, such as Azure's `api-version`.
    pub fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path()));
        let queries: Vec<&str> = self.base.query().into_iter().chain(query).collect();
        url.set_query(Some(&*queries.join("&")).filter(|query| !query.is_empty()));
        url
    }

    /// Without a user, a password or a query, which may hold secrets.
    pub fn shown(url: &Url) -> String {
        format!("{}{}", url.origin().ascii_serialization(), url.path())
    }
}
