//! The settings that belong to a fleet and are stored there, so that no two processes can disagree. `quorate settings` too.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::Method;
use humantime::{format_duration, parse_duration};
use quorate_bus::{Nats, NatsOptions};
use quorate_gateway::FleetSettings;
use quorate_runtime::{ModelLimits, Options, Refusable, Runtime};
use quorate_wire::{Code, Error};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::{Client, segment};
use crate::Context;
use crate::failure::{Failure, Result};
use crate::output::{note, print, table, text};
use crate::settings::{self, Settings};

const NAME_IN_STATE: &str = "settings";
const READ_EVERY: Duration = Duration::from_secs(1);
const EVENT_RETENTION: &str = "event_retention";
const AUDIT_RETENTION: &str = "audit_retention";
const REPLICAS: &str = "replicas";
const METADATA_ONLY: &str = "outcome_metadata_only";

/// By name. Each is in one spelling, so that equal values are equal texts.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// Those that someone has chosen. The streams themselves hold `replicas` and `event_retention`.
    pub values: Values,
    /// It rises with each change, so that settings which were all unset do not look like ones that the broker has lost.
    revision: u64,
    pub restored_at_ms: Option<u64>,
    /// The id of the backup, while a restore is unfinished.
    pub restoring: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change one. Running services take it on within two seconds
    Set {
        /// lease, journal_retention, history_retention, audit_retention, event_retention, outcome_metadata_only,
        /// models.NAME.max_concurrency or models.NAME.requests_per_minute
        name: String,
        /// Its new value
        value: String,
    },
    /// Give one its default again
    Unset {
        /// The setting's name
        name: String,
    },
}

/// The model and the limit that a name is of.
fn model_limit(name: &str) -> Option<(&str, &str)> {
    let (model, limit) = name.strip_prefix("models.").filter(|rest| rest.len() <= 512)?.rsplit_once('.')?;
    ["max_concurrency", "requests_per_minute"].contains(&limit).then_some((model, limit))
}

fn spelling(name: &str, value: &str) -> std::result::Result<String, String> {
    let time = |time| format_duration(time).to_string();
    match name {
        "lease" => settings::lease(value).map(time),
        "journal_retention" | "history_retention" | AUDIT_RETENTION | EVENT_RETENTION => {
            parse_duration(value).map(time).map_err(|error| error.to_string())
        }
        METADATA_ONLY => value.to_lowercase().parse::<bool>().map(|it| it.to_string()).map_err(|it| it.to_string()),
        REPLICAS => Err("`quorate streams rebuild --replicas COUNT` changes it".to_owned()),
        _ if model_limit(name).is_some() => {
            value.parse::<NonZeroU32>().map(|it| it.to_string()).map_err(|_| "give a whole number from 1 up".to_owned())
        }
        _ => Err("the fleet stores no such setting; `quorate settings` lists them".to_owned()),
    }
}

/// Those that this process was given. Only workers have a say on models.
pub fn given(settings: &Settings, is_worker: bool) -> Values {
    let time = |time: Option<Duration>| time.map(|time| format_duration(time).to_string());
    let mut given = vec![
        ("lease".to_owned(), time(settings.lease)),
        ("journal_retention".to_owned(), time(settings.journal_retention)),
        ("history_retention".to_owned(), time(settings.history_retention)),
        (AUDIT_RETENTION.to_owned(), time(settings.audit_retention)),
        (EVENT_RETENTION.to_owned(), time(settings.event_retention)),
        (METADATA_ONLY.to_owned(), settings.outcome_metadata_only.map(|it| it.to_string())),
        (REPLICAS.to_owned(), settings.replicas.map(|it| it.to_string())),
    ];
    for (name, model) in settings.models.iter().filter(|_| is_worker) {
        for (limit, value) in
            [("max_concurrency", model.max_concurrency), ("requests_per_minute", model.requests_per_minute)]
        {
            given.push((format!("models.{name}.{limit}"), value.map(|it| it.to_string())));
        }
    }
    given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

impl Stored {
    pub async fn read(runtime: &Runtime) -> quorate_runtime::Result<Self> {
        runtime.state.read(NAME_IN_STATE).await
    }

    /// Returns them as they are afterwards.
    pub async fn change(runtime: &Runtime, change: impl Fn(&mut Self)) -> quorate_runtime::Result<Self> {
        let changed = |stored: &mut Self| {
            let before = stored.clone();
            change(stored);
            stored.revision += u64::from(*stored != before);
            stored.clone()
        };
        runtime.state.update(NAME_IN_STATE, changed).await
    }

    pub fn subject(runtime: &Runtime) -> String {
        runtime.bus.subjects.of(format_args!("state.{NAME_IN_STATE}"))
    }

    fn time(&self, name: &str) -> Option<Duration> {
        parse_duration(self.values.get(name)?).ok()
    }

    fn lease(&self) -> Duration {
        self.time("lease").unwrap_or(NatsOptions::at("").lease)
    }

    fn options(&self) -> Options {
        let mut models = BTreeMap::<String, ModelLimits>::new();
        for (name, value) in &self.values {
            let Some((model, limit)) = model_limit(name) else { continue };
            let limits = models.entry(model.to_owned()).or_default();
            match limit {
                "max_concurrency" => limits.max_concurrency = value.parse().ok(),
                _ => limits.requests_per_minute = value.parse().ok(),
            }
        }
        let usual = Options::default();
        Options {
            metadata_only: self.values.get(METADATA_ONLY).is_some_and(|value| value == "true"),
            journal_retention: self.time("journal_retention").unwrap_or(usual.journal_retention),
            history_retention: self.time("history_retention").unwrap_or(usual.history_retention),
            audit_retention: self.time(AUDIT_RETENTION),
            model_limits: Some(models),
            restored_at_ms: self.restored_at_ms,
        }
    }

    pub fn apply(&self, nats: &Nats, runtime: &Runtime) {
        nats.set_lease(self.lease());
        runtime.options.set(self.options());
    }

    pub fn check_is_whole(&self) -> Result<()> {
        match self.restoring {
            Some(_) => {
                Err(Failure::Failed("a restore of this fleet is unfinished; let it end, or repeat it".to_owned()))
            }
            None => Ok(()),
        }
    }
}

/// What the streams hold.
pub async fn of_streams(nats: &Nats) -> quorate_bus::Result<Values> {
    let streams = nats.stream_settings().await?;
    let retention = format_duration(streams.event_retention).to_string();
    Ok([(REPLICAS.to_owned(), streams.replicas.to_string()), (EVENT_RETENTION.to_owned(), retention)].into())
}

/// For each given value that is not the fleet's, what is wrong and its remedy.
pub fn disagreements(given: &Values, of_fleet: &Values) -> Vec<(String, String)> {
    let differing =
        given.iter().filter_map(|(name, own)| Some((name, own, of_fleet.get(name).filter(|it| *it != own)?)));
    let describe = |(name, own, stored): (&String, &String, &String)| {
        let change = match name.as_str() {
            REPLICAS => format!("quorate streams rebuild --replicas {own}"),
            _ => format!("quorate settings set {name} {}", own.replace(' ', "")),
        };
        (
            format!("`{name}` is {own} here, but the fleet's is {stored}"),
            format!("leave it out here, or run `{change}`"),
        )
    };
    differing.map(describe).collect()
}

async fn give_to_streams(nats: &Nats, given: &Values) -> quorate_bus::Result<()> {
    let current = of_streams(nats).await?;
    let changed = |name: &str| given.get(name).filter(|value| current.get(name) != Some(value));
    if let Some(replicas) = changed(REPLICAS) {
        nats.rebuild_streams(replicas.parse().ok()).await?;
    }
    if let Some(retention) = changed(EVENT_RETENTION).and_then(|text| parse_duration(text).ok()) {
        nats.set_event_retention(retention).await?;
    }
    Ok(())
}

fn without_those_of_streams(mut values: Values) -> Values {
    values.retain(|name, _| name != REPLICAS && name != EVENT_RETENTION);
    values
}

/// Stores the given values that the fleet has none for, and refuses any that differ from the fleet's.
pub async fn adopt_in_service(given: Values, nats: &Nats, runtime: &Runtime) -> Result<()> {
    let refuse_any = |of_fleet: &Values| match disagreements(&given, of_fleet).into_iter().next() {
        Some((fault, remedy)) => Err(Failure::Invalid(format!("{fault}; {remedy}"))),
        None => Ok(()),
    };
    let before = Stored::read(runtime).await?;
    before.check_is_whole()?;
    refuse_any(&before.values)?;
    // A command may have made them, without the services' settings.
    if !nats.stream_settings().await?.are_in_use {
        give_to_streams(nats, &given).await?;
    }
    refuse_any(&of_streams(nats).await?)?;

    let own = without_those_of_streams(given.clone());
    let fill =
        move |stored: &mut Stored| stored.values = own.clone().into_iter().chain(stored.values.clone()).collect();
    let stored = Stored::change(runtime, &fill).await?;
    refuse_any(&stored.values)?;
    stored.apply(nats, runtime);
    runtime.caps.refresh().await?;
    tokio::spawn(follow(nats.clone(), runtime.clone(), stored));
    Ok(())
}

async fn follow(nats: Nats, runtime: Runtime, mut known: Stored) {
    loop {
        tokio::time::sleep(READ_EVERY).await;
        let _ = runtime.caps.refresh().await;
        match Stored::read(&runtime).await {
            // The broker has lost them. To go back to the defaults could leak results, or delete history.
            Ok(stored) if stored.revision == 0 && !known.values.is_empty() => {
                let _ = Stored::change(&runtime, |stored| stored.values = known.values.clone()).await;
            }
            Ok(stored) => {
                stored.apply(&nats, &runtime);
                known = stored;
            }
            // Every other part of the service is telling of it.
            Err(_) => {}
        }
    }
}

/// `quorate dev` is a whole fleet, so what it is given is all there is.
pub async fn replace_all(given: &Values, nats: &Nats, runtime: &Runtime) -> Result<()> {
    give_to_streams(nats, given).await?;
    Stored::change(runtime, |stored| stored.values = without_those_of_streams(given.clone())).await?;
    Ok(())
}

/// A command stores nothing, since its `quorate.toml` may be meant for `quorate run`.
pub async fn adopt_in_command(settings: &Settings, nats: &Nats, runtime: &Runtime) -> Result<()> {
    let mut stored = Stored::read(runtime).await?;
    stored.check_is_whole()?;
    let given = given(settings, false);
    let mut of_fleet = stored.values.clone();
    if settings.replicas.is_some() || settings.event_retention.is_some() {
        of_fleet.extend(of_streams(nats).await?);
    }
    for (fault, remedy) in disagreements(&given, &of_fleet) {
        note(format_args!("warning: {fault}, and that counts; {remedy}"));
    }
    stored.values = given.into_iter().chain(stored.values).collect();
    stored.apply(nats, runtime);
    Ok(runtime.caps.refresh().await?)
}

pub struct OnBroker {
    pub nats: Nats,
    pub runtime: Runtime,
}

#[async_trait]
impl FleetSettings for OnBroker {
    async fn list(&self) -> quorate_runtime::Result<Values> {
        let stored = Stored::read(&self.runtime).await?;
        let options = stored.options();
        let time = |time| format_duration(time).to_string();
        let mut values = of_streams(&self.nats).await?;
        values.insert("lease".to_owned(), time(stored.lease()));
        values.insert("journal_retention".to_owned(), time(options.journal_retention));
        values.insert("history_retention".to_owned(), time(options.history_retention));
        values.insert(AUDIT_RETENTION.to_owned(), "none".to_owned());
        values.insert(METADATA_ONLY.to_owned(), options.metadata_only.to_string());
        values.extend(stored.values);
        Ok(values)
    }

    async fn change(&self, name: &str, value: Option<&str>) -> Refusable<()> {
        let Self { nats, runtime } = self;
        let refuse = |fault: &str| Ok(Err(Error::fatal(Code::RequestInvalid, format!("`{name}`: {fault}"))));
        match value.map(|value| spelling(name, value)) {
            Some(Err(fault)) => return refuse(&fault),
            Some(Ok(value)) => {
                let change = Values::from([(name.to_owned(), value)]);
                give_to_streams(nats, &change).await?;
                Stored::change(runtime, |stored| stored.values.extend(without_those_of_streams(change.clone())))
                    .await?;
            }
            None if name == EVENT_RETENTION => nats.set_event_retention(NatsOptions::at("").event_retention).await?,
            None if !Stored::read(runtime).await?.values.contains_key(name) => {
                return refuse("the fleet has no value of that name");
            }
            None => drop(Stored::change(runtime, |stored| drop(stored.values.remove(name))).await?),
        }
        Ok(Ok(()))
    }
}

pub async fn execute(context: &Context, command: Option<Command>) -> Result<ExitCode> {
    let client = Client::connect(&context.settings).await?;
    let path = |name: &str| format!("/v1/settings/{}", segment(name));
    let call = match command {
        None => client.get("/v1/settings"),
        Some(Command::Set { name, value }) => {
            client.call(Method::PUT, path(&name)).body(json!({"value": value}).to_string())
        }
        Some(Command::Unset { name }) => client.call(Method::DELETE, path(&name)),
    };
    let values = call.json().await?["settings"].take();
    if context.json {
        print(values);
    } else {
        table(
            ["SETTING", "VALUE"],
            values.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), text(value)]),
        );
    }
    Ok(ExitCode::SUCCESS)
}
