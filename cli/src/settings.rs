//! Settings come from flags, then `QUORATE_*` variables, then `quorate.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgAction, CommandFactory, FromArgMatches};
use humantime::parse_duration;
use quorate_agents::{FunctionHost, McpServer, ModelSettings, Models, Stubs, ToolSettings, Tools};
use quorate_formats::{Project, Vendor};
use quorate_gateway::{ApiOptions, OpenId, Slack, Webhook};
use quorate_runtime::Runtime;
use quorate_wire::Subjects;
use serde::Deserialize;

use crate::Arguments;
use crate::failure::{Failure, Result};

const FILE: &str = "quorate.toml";
const HEADING: &str = "Settings (also in quorate.toml)";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct Settings {
    /// The file of settings, if it is not ./quorate.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The `default` model, as provider/model
    #[arg(long)]
    model: Option<String>,
    /// Where the `default` model is served
    #[arg(long, value_name = "URL")]
    model_base_url: Option<String>,
    /// The variable that holds the `default` model's key. A provider's usual one is sent to that provider alone
    #[arg(long, value_name = "NAME")]
    model_api_key_env: Option<String>,
    /// The most steps that one worker runs at once
    #[arg(long, default_value = "128")]
    pub concurrency: NonZeroU32,
    /// Run contracts' code, in a sandbox
    #[arg(long, default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    allow_code: bool,
    /// Agent Actions or ArcFlow projects whose Python tools and models a worker may use, with commas between
    #[arg(long, value_delimiter = ',', value_name = "PATH")]
    pub project: Vec<PathBuf>,
    /// Programs that serve functions as steps, such as steps.py, with commas between
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    pub functions: Vec<PathBuf>,
    /// The variables that a fleet's tools and callbacks may use, with commas between: NAME, NAME@HOST, NAME@programs or NAME@callbacks
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    secrets: Vec<String>,
    /// The interpreter for Python tools and functions. By default, that of the virtual environment, or else python3
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
    /// The most processes that a worker keeps for one project or one file of functions. Calls to async functions that do not write share one more
    #[arg(long, default_value = "8", value_name = "COUNT")]
    function_processes: NonZeroU32,
    /// Holds unfinished embedded runs, the SQLite ledger, and the broker of `dev`
    #[arg(long, default_value = ".quorate", value_name = "FOLDER")]
    pub data_dir: PathBuf,
    /// Who starts a run or decides an approval. By default, $USER
    #[arg(long = "as", value_name = "NAME")]
    user: Option<String>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL")]
    pub log: Option<tracing::Level>,
    /// How the log is written
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub log_format: crate::output::LogFormat,

    /// A gateway's address. With it, commands use the HTTP API and need no access to the broker
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// The key for that gateway. Give it in the variable, since others can see a command's arguments
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// One URL, or several with commas between
    #[arg(long, default_value = "nats://127.0.0.1:4222", value_name = "URL")]
    pub nats_url: String,
    /// redis:// or, for TLS, rediss://
    #[arg(long, default_value = "redis://127.0.0.1:6379", value_name = "URL")]
    pub redis_url: String,
    /// The URLs of Redis' sentinels, with commas between. The host in `redis_url` is then the name of their master
    #[arg(long, value_delimiter = ',', value_name = "URL")]
    pub redis_sentinels: Vec<String>,
    /// The ledger's postgres:// or sqlite: URL. By default it is a SQLite file in the data folder
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
    /// The first word of every subject, and of every stream's name
    #[arg(long, default_value = "os", value_parser = Subjects::new)]
    pub prefix: Subjects,
    /// Where a service answers /health, /ready and /metrics, and a gateway serves the API and the console
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// Until there is a key, take every caller on this machine for an admin. Never behind a proxy. Only `dev` turns it on
    #[arg(long, action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub keyless: Option<bool>,
    /// The most requests that a gateway takes from one address in a second
    #[arg(long, default_value = "2000", value_name = "COUNT")]
    rate_limit: NonZeroU32,
    /// The workflows that a gateway serves as MCP tools, with commas between
    #[arg(long, value_delimiter = ',', value_name = "WORKFLOW_ID")]
    mcp_workflows: Vec<String>,
    /// Where jobs reach a gateway with their replies. By default it is `listen`, if that process is a gateway too
    #[arg(long, value_name = "URL")]
    pub callback_url: Option<String>,
    /// The queues that a worker serves, with commas between. By default, all
    #[arg(long, value_delimiter = ',')]
    pub queues: Vec<String>,
    /// How long a stopping worker lets its steps finish before it hands them over
    #[arg(long, default_value = "25s", value_parser = parse_duration, value_name = "TIME")]
    pub drain: Duration,
    /// How long a silent worker keeps its steps. The fleet stores it; by default it is 10s
    #[arg(long, value_parser = lease, value_name = "TIME")]
    pub lease: Option<Duration>,
    /// Keep results and errors out of workflows' outcome events. The fleet stores it
    #[arg(long, action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub outcome_metadata_only: Option<bool>,
    /// How long after its start an ended run stays in the journal. The fleet stores it; by default it is 1m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub journal_retention: Option<Duration>,
    /// How long the ledger keeps an ended run, and its key makes no second run. The fleet stores it; by default it is 30d
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub history_retention: Option<Duration>,
    /// How long the audit's rows are kept. The fleet stores it; by default they are kept for good
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub audit_retention: Option<Duration>,
    /// How long outcomes can be replayed. The fleet stores it; by default it is 7d
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub event_retention: Option<Duration>,
    /// Copies of each stream. The fleet stores it; by default it is 1
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=5))]
    pub replicas: Option<u8>,
    /// How many streams the journal is divided into. It applies when the journal is created
    #[arg(long, default_value = "4", value_parser = clap::value_parser!(u32).range(1..=16))]
    pub journal_streams: u32,
    /// The broker's monitoring address. With it, a service says so if the broker neither syncs nor replicates
    #[arg(long, value_name = "URL")]
    pub nats_monitor_url: Option<String>,

    /// A NATS .creds file
    #[arg(long, value_name = "FILE")]
    pub nats_credentials_file: Option<PathBuf>,
    /// A file that holds an NKey seed
    #[arg(long, value_name = "FILE")]
    pub nats_nkey_file: Option<PathBuf>,
    /// The authority that signed the broker's certificate
    #[arg(long, value_name = "FILE")]
    pub nats_ca_file: Option<PathBuf>,
    /// A client certificate for the broker
    #[arg(long, value_name = "FILE")]
    pub nats_cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub nats_key_file: Option<PathBuf>,
    /// Begin with the TLS handshake, for a broker with `handshake_first`
    #[arg(long, default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub nats_tls_first: bool,
    /// The authority that signed Redis' certificate
    #[arg(long, value_name = "FILE")]
    pub redis_ca_file: Option<PathBuf>,
    /// A client certificate for Redis
    #[arg(long, value_name = "FILE")]
    pub redis_cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub redis_key_file: Option<PathBuf>,

    /// It was given as a flag, and so is meant for this very command.
    #[arg(skip)]
    pub has_url_flag: bool,
    #[arg(skip)]
    pub models: BTreeMap<String, ModelSettings>,
    #[arg(skip)]
    pub tools: ToolSettings,
    #[arg(skip)]
    webhooks: BTreeMap<String, Webhook>,
    #[arg(skip)]
    openid: Option<OpenId>,
    #[arg(skip)]
    pub slack: Option<Slack>,
}

/// A wheel puts the binary into a virtual environment, which has the package that functions import. One that is active prevails.
fn python_of_own_environment() -> Option<PathBuf> {
    let python = crate::files::beside_this_program("python3").filter(|_| std::env::var_os("VIRTUAL_ENV").is_none())?;
    python.parent()?.with_file_name("pyvenv.cfg").exists().then_some(python)
}

pub fn lease(text: &str) -> std::result::Result<Duration, String> {
    let lease = parse_duration(text).map_err(|error| error.to_string())?;
    if lease < Duration::from_millis(500) {
        return Err("a lease is at least 500ms".to_owned());
    }
    Ok(lease)
}

#[derive(Default, Deserialize)]
struct File {
    #[serde(default)]
    models: BTreeMap<String, ModelSettings>,
    #[serde(default)]
    mcp_servers: BTreeMap<String, McpServer>,
    #[serde(default)]
    allowed_commands: Vec<String>,
    #[serde(default)]
    webhooks: BTreeMap<String, Webhook>,
    openid: Option<OpenId>,
    slack: Option<Slack>,
    #[serde(flatten)]
    others: toml::Table,
}

pub fn is_setting(argument: &clap::Arg) -> bool {
    argument.get_help_heading() == Some(HEADING)
}

pub fn on_every_command(command: clap::Command) -> clap::Command {
    command.mut_args(|argument| {
        if !is_setting(&argument) {
            return argument;
        }
        let variable = format!("QUORATE_{}", argument.get_id().as_str().to_uppercase());
        // An empty variable, as Compose makes of one that is not set, is no value.
        if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
            return argument.global(true);
        }
        // URLs may hold passwords.
        argument.global(true).env(variable).hide_env_values(true).hide_short_help(true)
    })
}

/// The file's values become the flags' defaults, so all three sources go through one parser.
pub fn parse() -> Result<Arguments> {
    let mut command = on_every_command(Arguments::command());
    let named = crate::help::explained(command.clone()).get_matches().get_one::<PathBuf>("config").cloned();
    let path = named.as_deref().unwrap_or(Path::new(FILE));
    let file = if named.is_some() || path.exists() { read(path)? } else { File::default() };
    for (key, value) in file.others {
        if key == "config" || !command.get_arguments().any(|argument| is_setting(argument) && argument.get_id() == &key)
        {
            return Err(Failure::of_file(
                path,
                format_args!("there is no setting `{key}`; `quorate serve --help` lists them"),
            ));
        }
        let values = value.as_array().cloned().unwrap_or_else(|| vec![value]);
        let texts = values.iter().map(as_text).collect::<Option<Vec<_>>>();
        let texts =
            texts.ok_or_else(|| Failure::of_file(path, format_args!("`{key}` must be text, a number or a boolean")))?;
        command = command.mut_arg(key, |argument| argument.default_values(texts));
    }
    let matches = command.try_get_matches().map_err(|error| Failure::of_file(path, error))?;
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let settings = &mut arguments.settings;
    settings.has_url_flag = matches.value_source("url") == Some(ValueSource::CommandLine);
    settings.models = file.models;
    settings.webhooks = file.webhooks;
    settings.openid = file.openid;
    settings.slack = file.slack;
    settings.tools.allowed_commands = file.allowed_commands;
    settings.tools.mcp_servers = file.mcp_servers;
    for entry in &settings.secrets {
        settings.tools.secrets.list(entry).map_err(|fault| Failure::Invalid(format!("`secrets`: {fault}")))?;
    }
    Ok(arguments)
}

fn as_text(value: &toml::Value) -> Option<String> {
    let number = || value.as_integer().map(|it| it.to_string());
    value.as_str().map(str::to_owned).or_else(number).or_else(|| value.as_bool().map(|it| it.to_string()))
}

fn read(path: &Path) -> Result<File> {
    let text = std::fs::read_to_string(path).map_err(|error| Failure::of_file(path, error))?;
    // The parser's own rendering quotes the line, which may hold a password.
    toml::from_str(&text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        Failure::Invalid(format!("{}:{line}: {}", path.display(), error.message()))
    })
}

impl Settings {
    /// For what the data folder keeps.
    pub fn local_retention(&self) -> Duration {
        self.history_retention.unwrap_or(quorate_runtime::Options::default().history_retention)
    }

    /// As provider/model.
    pub fn default_model(&self) -> Option<&str> {
        self.model.as_deref().or(self.models.get("default").map(|default| default.model.as_str()))
    }

    /// `model` is a name from the file, or provider/model. The default's address and key serve only its own provider.
    pub fn with_default_model(&self, model: &str) -> Self {
        let mut settings = self.clone();
        let named = self.models.get(model);
        let provider = |model: &str| model.split('/').next().map(str::to_owned);
        if named.is_some() || self.default_model().and_then(provider) != provider(model) {
            settings.model_base_url = None;
            settings.model_api_key_env = None;
        }
        settings.model = Some(named.map_or(model, |named| &named.model).to_owned());
        match named {
            Some(named) => drop(settings.models.insert("default".to_owned(), named.clone())),
            // Its prices and limits are another model's.
            None => {
                let address = |it: &ModelSettings| ModelSettings {
                    model: it.model.clone(),
                    base_url: it.base_url.clone(),
                    api_key_env: it.api_key_env.clone(),
                    ..ModelSettings::default()
                };
                settings.models.extend(self.models.get("default").map(|it| ("default".to_owned(), address(it))));
            }
        }
        settings
    }

    pub fn url(&self) -> Option<&str> {
        self.url.as_deref().map(str::trim).filter(|url| !url.is_empty())
    }

    pub fn api_key(&self) -> Option<&str> {
        self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }

    /// The name that was given in `--as`.
    pub fn claimed_user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn user(&self) -> Option<String> {
        self.user.clone().or_else(|| std::env::var("USER").ok()).filter(|name| (1..=256).contains(&name.trim().len()))
    }

    /// For what must not be done namelessly. `None` with a key, which acts in its owner's name.
    pub fn name_to_give(&self) -> Result<Option<String>> {
        if self.url().and(self.api_key()).is_some() {
            return Ok(None);
        }
        self.user().map(Some).ok_or_else(|| Failure::Invalid("say who you are, with --as NAME".to_owned()))
    }

    pub fn api_options(
        &self,
        runtime: Arc<OnceLock<Runtime>>,
        stop: tokio_util::sync::CancellationToken,
    ) -> ApiOptions {
        ApiOptions {
            runtime,
            settings: Arc::default(),
            is_keyless: self.keyless.unwrap_or(false),
            user: self.user(),
            requests_per_second: self.rate_limit,
            webhooks: self.webhooks.clone(),
            mcp_workflows: self.mcp_workflows.clone(),
            openid: self.openid.clone(),
            slack: self.slack.clone(),
            callback_keys: Some(self.tools.secrets.listed().cloned().collect()),
            stop,
        }
    }

    /// A program runs in another folder, so a path to it must not be relative.
    fn python(&self) -> String {
        let path = match &self.python {
            Some(named) if named.contains('/') => std::path::absolute(named).ok(),
            Some(named) => return named.clone(),
            None => python_of_own_environment(),
        };
        path.map_or_else(|| "python3".to_owned(), |path| path.display().to_string())
    }

    fn function_file(&self, path: &PathBuf) -> Result<(PathBuf, FunctionHost)> {
        let file =
            path.metadata().and_then(|_| std::path::absolute(path)).map_err(|error| Failure::of_file(path, error))?;
        let interpreter = match &*file.extension().unwrap_or_default().to_string_lossy() {
            "py" => Some(self.python()),
            "js" | "mjs" | "cjs" | "ts" | "mts" => Some("node".to_owned()),
            _ => None,
        };
        let host = FunctionHost {
            run: interpreter.into_iter().chain([file.display().to_string()]).collect(),
            folder: file.parent().unwrap_or(&file).to_owned(),
            variables: BTreeMap::new(),
            processes: self.function_processes.get() as usize,
        };
        Ok((file, host))
    }

    /// For a run in this process, of a contract that its user chose. Its tools may have that user's variables.
    pub fn embedded_worker(&self, stubs: Stubs, project: &Project) -> Result<quorate_worker::Options> {
        let mut tools = self.tools.clone();
        tools.secrets.gives_unlisted = true;
        self.worker_with(tools, stubs, project)
    }

    /// For a fleet, which runs whatever is deployed. Its tools have only the variables in `secrets`.
    pub fn worker(&self, stubs: Stubs, project: &Project) -> Result<quorate_worker::Options> {
        self.worker_with(self.tools.clone(), stubs, project)
    }

    fn complete_tools(&self, mut tools: ToolSettings, models: &Models, project: &Project) -> Result<Tools> {
        let model_keys: BTreeSet<String> = models.key_variables().collect();
        if let Some(name) = tools.secrets.listed().find(|name| model_keys.contains(*name)) {
            let remedy = "which is given to no tool; give the tool its key under another name";
            return Err(Failure::Invalid(format!("`secrets`: {name} holds a model's key, {remedy}")));
        }
        tools.secrets.withheld = model_keys;
        tools.secrets.withheld.extend(self.webhooks.values().map(|webhook| webhook.secret_env.clone()));
        tools.secrets.withheld.extend(self.openid.iter().filter_map(|openid| openid.client_secret_env.clone()));
        tools
            .secrets
            .withheld
            .extend(self.slack.iter().flat_map(|it| [it.token_env.clone(), it.signing_secret_env.clone()]));
        tools.allows_code = self.allow_code;
        tools.function_files = self.functions.iter().map(|path| self.function_file(path)).collect::<Result<_>>()?;
        for (id, (folder, files)) in &project.functions {
            let host = FunctionHost {
                run: FunctionHost::python(&self.python(), files),
                folder: folder.clone(),
                variables: project.variables.clone(),
                processes: self.function_processes.get() as usize,
            };
            tools.function_hosts.insert(id.clone(), host);
        }
        Ok(Tools::new(tools))
    }

    fn worker_with(&self, tools: ToolSettings, stubs: Stubs, project: &Project) -> Result<quorate_worker::Options> {
        if let Some(queue) = self.queues.iter().find(|queue| !quorate_plan::is_name(queue)) {
            return Err(Failure::Invalid(format!(
                "`{queue}` cannot be a queue: a name is letters, digits, `-` and `_`"
            )));
        }
        let models = self.models(project)?;
        Ok(quorate_worker::Options {
            tools: self.complete_tools(tools, &models, project)?.into(),
            concurrency: self.concurrency.get() as usize,
            queues: self.queues.iter().cloned().collect(),
            callback_url: self.callback_url.clone(),
            drain: self.drain,
            holds_outages: true,
            host: Some(rustix::system::uname().nodename().to_string_lossy().into_owned()),
            stand_in: None,
            batch_provider: Box::new(quorate_agents::RealProvider),
            models,
            stubs,
        })
    }

    fn models(&self, project: &Project) -> Result<Models> {
        let mut models = self.models.clone();
        if let Some(model) = &self.model {
            // The address and the key's variable of another provider must not be carried over.
            models
                .extract_if(.., |name, it| name == "default" && it.model.split('/').next() != model.split('/').next())
                .count();
            models.entry("default".to_owned()).or_default().model = model.clone();
        }
        if self.model_base_url.is_some() || self.model_api_key_env.is_some() {
            let needs_model = "QUORATE_MODEL_BASE_URL and QUORATE_MODEL_API_KEY_ENV need QUORATE_MODEL";
            let default = models.get_mut("default").ok_or_else(|| Failure::Invalid(needs_model.to_owned()))?;
            default.base_url = self.model_base_url.clone().or(default.base_url.take());
            default.api_key_env = self.model_api_key_env.clone().or(default.api_key_env.take());
        }
        // A project's model is what quorate.toml calls by its name, else what QUORATE_MODEL names, else its vendor's.
        for (name, Vendor { model, base_url, api_key_env, embeds }) in project.models.clone() {
            let chosen = models.get("default").filter(|_| self.model.is_some() && !embeds).cloned();
            models.entry(name).or_insert(chosen.unwrap_or(ModelSettings {
                model,
                base_url,
                api_key_env,
                ..ModelSettings::default()
            }));
        }
        let variable = |name: &str| std::env::var(name).ok().or_else(|| project.variables.get(name).cloned());
        let mut models = Models::new(models, variable).map_err(Failure::Invalid)?;
        models.default_replaces_vendors = self.model.is_some();
        Ok(models)
    }
}
