//! `quorate doctor`: what is wrong with a fleet, as seen with this host's settings, and how to mend it.

use std::collections::BTreeSet;
use std::process::ExitCode;

use quorate_agents::Stubs;
use quorate_bus::{Barriers, Nats, Store};
use quorate_plan::Plan;
use quorate_runtime::Presence;
use quorate_runtime::Runtime;
use quorate_wire::{About, RunsQuestion};
use serde::Serialize;
use serde_json::json;

use super::shared::{self, Stored};
use crate::Context;
use crate::failure::{Result, exit_status};
use crate::output::{counted, duration, print, say};
use crate::settings::Settings;

/// Where tools write, the promises rest on it.
const MOST_SKEW_MS: u64 = 2000;
/// Earlier clusters can lose writes that they have acknowledged.
const OLDEST_FOR_CLUSTER: semver::Version = semver::Version::new(2, 10, 23);

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Fault,
}

struct Finding {
    level: Level,
    message: String,
    remedy: Option<String>,
}

fn fault(message: impl ToString, remedy: impl ToString) -> Finding {
    Finding { level: Level::Fault, message: message.to_string(), remedy: Some(remedy.to_string()) }
}

fn warning(message: impl ToString, remedy: impl ToString) -> Finding {
    Finding { level: Level::Warning, ..fault(message, remedy) }
}

/// The findings or, if there are none, what was found to be right.
fn or_well(findings: Vec<Finding>, message: impl ToString) -> Result<Vec<Finding>> {
    let well = Finding { level: Level::Ok, message: message.to_string(), remedy: None };
    Ok(if findings.is_empty() { vec![well] } else { findings })
}

/// Returns whether there is no fault.
fn report(context: &Context, check: &str, findings: Result<Vec<Finding>>) -> bool {
    let findings = findings.unwrap_or_else(|failure| vec![fault(failure, "mend that, and run this again")]);
    for Finding { level, message, remedy } in &findings {
        if context.json {
            print(json!({"check": check, "level": level, "message": message, "remedy": remedy}));
            continue;
        }
        say(format_args!("{:8} {check:9} {message}", <&str>::from(level)));
        remedy.iter().for_each(|remedy| say(format_args!("{:18} Remedy: {remedy}", "")));
    }
    findings.iter().all(|finding| finding.level != Level::Fault)
}

pub async fn doctor(context: &Context) -> Result<ExitCode> {
    let settings = &context.settings;
    let mut is_well = report(context, "redis", check_redis(settings).await);
    let nats = match super::connect_to_broker(settings).await {
        Ok(nats) => nats,
        Err(failure) => return Ok(exit_status(report(context, "broker", Err(failure)))),
    };
    let runtime = super::runtime(&nats, None, None);
    let fleet = Fleet { settings, nats, runtime };
    is_well &= report(context, "broker", fleet.check_broker().await);
    is_well &= report(context, "streams", fleet.check_streams().await);
    is_well &= report(context, "settings", fleet.check_settings().await);
    is_well &= report(context, "clock", fleet.check_clock().await);
    is_well &= report(context, "ledger", fleet.check_ledger().await);
    is_well &= report(context, "workers", fleet.check_workers().await);
    is_well &= report(context, "models", fleet.check_models().await);
    is_well &= report(context, "secrets", fleet.check_secrets().await);
    Ok(exit_status(is_well))
}

async fn check_redis(settings: &Settings) -> Result<Vec<Finding>> {
    let redis = super::redis(settings)?;
    if let Err(error) = redis.epoch().await {
        return Ok(vec![fault(error, "start Redis or correct `redis_url`; only `quorate dev` needs none")]);
    }
    let policy = redis.unsafe_eviction_policy().await;
    let evicts = |policy| fault(format!("it may evict barriers under `{policy}`"), "set `maxmemory-policy noeviction`");
    or_well(policy.map(evicts).into_iter().collect(), "it takes writes")
}

struct Fleet<'a> {
    settings: &'a Settings,
    nats: Nats,
    runtime: Runtime,
}

impl Fleet<'_> {
    async fn check_broker(&self) -> Result<Vec<Finding>> {
        let (version, is_in_cluster) = self.nats.server();
        let mut findings = Vec::new();
        if let Some(trouble) = self.nats.room().trouble() {
            findings.push(fault(trouble, "keep a ledger running, and raise `max_file_store` or shorten a retention"));
        }
        if is_in_cluster && semver::Version::parse(&version).is_ok_and(|version| version < OLDEST_FOR_CLUSTER) {
            let remedy = format!("upgrade to {OLDEST_FOR_CLUSTER} or later");
            findings.push(warning(format!("nats-server {version} is too old for a cluster"), remedy));
        }
        if self.nats.replicas() == 1 {
            if is_in_cluster {
                findings.push(warning(
                    "the cluster holds one copy of each stream",
                    "run `quorate streams rebuild --replicas 3`",
                ));
            }
            findings.extend(self.check_sync().await);
        }
        or_well(findings, format!("nats-server {version}, with {}", counted(self.nats.replicas(), "replica")))
    }

    async fn check_sync(&self) -> Option<Finding> {
        let Some(url) = &self.settings.nats_monitor_url else {
            return Some(warning("it is not known whether the broker syncs", "set `nats_monitor_url`"));
        };
        match super::durability::syncs(url).await {
            Ok(true) => None,
            Ok(false) => Some(fault(
                "it neither syncs nor replicates, so a loss of power can lose runs and repeat writes",
                "set `sync_interval: always` in its `jetstream` block",
            )),
            Err(reason) => {
                Some(warning(format!("its monitoring does not answer: {reason}"), "correct `nats_monitor_url`"))
            }
        }
    }

    async fn check_streams(&self) -> Result<Vec<Finding>> {
        let faults = self.nats.stream_faults().await?.into_iter();
        let findings =
            faults.map(|it| if it.loses_data { fault(it.fault, it.remedy) } else { warning(it.fault, it.remedy) });
        or_well(findings.collect(), "none drops what is still needed")
    }

    async fn check_settings(&self) -> Result<Vec<Finding>> {
        let mut stored = Stored::read(&self.runtime).await?;
        stored.check_is_whole()?;
        stored.values.extend(shared::of_streams(&self.nats).await?);
        let differing = shared::disagreements(&shared::given(self.settings, true), &stored.values);
        or_well(
            differing.into_iter().map(|(what, remedy)| fault(what, remedy)).collect(),
            "they agree with the fleet's",
        )
    }

    async fn check_clock(&self) -> Result<Vec<Finding>> {
        let before_ms = self.runtime.now_ms();
        let of_broker_ms = self.nats.broker_time_ms().await?;
        let skew_ms = before_ms.saturating_sub(of_broker_ms).max(of_broker_ms.saturating_sub(self.runtime.now_ms()));
        let found = (skew_ms > MOST_SKEW_MS).then(|| {
            fault(format!("this host's is {} off the broker's", duration(skew_ms)), "keep every host's time with NTP")
        });
        or_well(found.into_iter().collect(), "this host's agrees with the broker's")
    }

    async fn check_ledger(&self) -> Result<Vec<Finding>> {
        let answer =
            self.runtime.archive.ask_ledger(About::Runs(RunsQuestion { limit: 1, ..Default::default() })).await;
        let found = answer.err().map(|error| fault(error, "keep a ledger running on the fleet's database"));
        or_well(found.into_iter().collect(), "it answers from its database")
    }

    async fn check_workers(&self) -> Result<Vec<Finding>> {
        let workers = quorate_gateway::views::workers(&self.runtime).await?;
        let serves = |worker: &Presence, queue: &str| worker.queues.is_empty() || worker.queues.contains(queue);
        let mut findings = Vec::new();
        for queue in self.plans().await?.iter().flat_map(Plan::queues).collect::<BTreeSet<_>>() {
            if !workers.iter().any(|worker| serves(worker, &queue)) {
                findings.push(fault(
                    format!("none serves the queue {queue}"),
                    "start `quorate serve worker`, or add it to `queues`",
                ));
            }
        }
        or_well(findings, format!("{} answered", counted(workers.len(), "worker")))
    }

    /// The current versions of all workflows.
    async fn plans(&self) -> Result<Vec<Plan>> {
        let mut plans = Vec::new();
        for entry in self.runtime.registry.workflows().await? {
            plans.push(Plan::clone(&self.runtime.registry.resolve(&entry.workflow_id, None).await??.plan));
        }
        Ok(plans)
    }

    /// Those that a worker with these settings would have a step of.
    async fn own_plans(&self) -> Result<Vec<Plan>> {
        let own = &self.settings.queues;
        let mut plans = self.plans().await?;
        plans.retain(|plan| own.is_empty() || plan.queues().into_iter().any(|queue| own.contains(&queue)));
        Ok(plans)
    }

    fn worker(&self) -> Result<quorate_worker::Options> {
        self.settings.worker(Stubs::default(), &super::serve::projects_of(self.settings)?)
    }

    async fn check_models(&self) -> Result<Vec<Finding>> {
        let models = self.worker()?.models;
        let mut missing = BTreeSet::new();
        for plan in self.own_plans().await? {
            let agents = plan.steps_and_guards().filter_map(|step| step.agent()).filter(|it| it.function.is_none());
            let errors = agents.filter_map(|agent| models.for_agent(agent).err());
            missing.extend(errors.map(|error| format!("{}: {}", plan.workflow.id, error.message)));
        }
        let findings = missing.into_iter().map(|message| fault(message, "give the workers that model and its key"));
        or_well(findings.collect(), "every deployed role has its model and its key here; none was called")
    }

    async fn check_secrets(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for name in self.settings.tools.secrets.listed() {
            if std::env::var_os(name).is_none_or(|value| value.is_empty()) {
                findings.push(fault(
                    format!("`secrets` lists {name}, which is not set"),
                    "set it, or take it off the list",
                ));
            }
        }
        let tools = self.worker()?.tools;
        for plan in self.own_plans().await? {
            for (name, tool) in &plan.tools {
                let Err(error) = tools.check(tool) else { continue };
                let message = format!("{}, the tool `{name}`: {}", plan.workflow.id, error.message);
                findings.push(fault(message, "give the workers what it names"));
            }
        }
        or_well(findings, "every deployed tool is allowed here, and has its secrets")
    }
}
