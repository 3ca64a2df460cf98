//! What the streams are set to, and what is wrong with that. Operators can edit them.

use std::time::Duration;

use serde_json::Value;

use super::Nats;
use super::layout::{is_unsynced, replicas_of};
use crate::streams::{DERIVED, JOURNALS, OUTCOMES, Retention, Stream, streams};
use crate::{Result, Store};

/// The fleet's settings that the streams themselves hold.
pub struct StreamSettings {
    pub replicas: usize,
    /// Zero is for ever.
    pub event_retention: Duration,
    /// A run has been started on them.
    pub are_in_use: bool,
}

#[derive(Debug, PartialEq)]
pub struct StreamFault {
    pub fault: String,
    pub remedy: String,
    pub loses_data: bool,
}

fn is_set(config: &Value, limit: &str) -> bool {
    config[limit].as_i64() > Some(0)
}

/// Each with its remedy.
fn losses(stream: &Stream, name: &str, config: &Value, wanted: &Value) -> Vec<(&'static str, String)> {
    let edit = |flag: &str| format!("run `nats stream edit {name} {flag}`");
    let anew = || "back up the fleet, and restore it onto an empty broker".to_owned();
    let keeps_all = stream.retention != Retention::Events;
    let has_size_limit = is_set(config, "max_msgs") || is_set(config, "max_bytes");
    let checks = [
        (
            keeps_all && is_set(config, "max_age"),
            "has an age limit, which drops what is still needed",
            edit("--max-age=0"),
        ),
        (
            keeps_all && has_size_limit && config["discard"] == "old",
            "drops its oldest messages when it is full",
            edit("--discard=new"),
        ),
        (
            is_set(config, "max_msgs_per_subject") && !is_set(wanted, "max_msgs_per_subject"),
            "keeps only so many messages of each subject",
            edit("--max-msgs-per-subject=-1"),
        ),
        (config["storage"] == "memory", "is kept in memory", anew()),
        (config["retention"] != wanted["retention"], "has another retention policy than Quorate gave it", anew()),
        (is_unsynced(config) && !DERIVED.contains(&stream.name), "is never synced", anew()),
    ];
    checks.into_iter().filter(|(holds, ..)| *holds).map(|(_, fault, remedy)| (fault, remedy)).collect()
}

impl Nats {
    pub async fn stream_settings(&self) -> Result<StreamSettings> {
        let outcomes = self.config_of(&self.stream_name(OUTCOMES)).await?;
        let mut are_in_use = false;
        for partition in self.subjects.partitions() {
            are_in_use |= self.last_sequence(&self.subjects.partition(partition)).await? > 0;
        }
        Ok(StreamSettings {
            replicas: replicas_of(&self.config_of(&self.stream_name(JOURNALS[0].name)).await?),
            event_retention: Duration::from_nanos(outcomes["max_age"].as_u64().unwrap_or(0)),
            are_in_use,
        })
    }

    pub async fn set_event_retention(&self, retention: Duration) -> Result<()> {
        let nanos = u64::try_from(retention.as_nanos()).unwrap_or(u64::MAX).min(i64::MAX as u64);
        let change = |config: &mut Value| {
            config["max_age"] = nanos.into();
            // The broker refuses a window that is longer than the age.
            if nanos > 0 && config["duplicate_window"].as_u64() > Some(nanos) {
                config["duplicate_window"] = nanos.into();
            }
        };
        for stream in streams(&self.subjects).filter(|stream| stream.retention == Retention::Events) {
            self.update_stream(&self.stream_name(stream.name), change).await?;
        }
        Ok(())
    }

    pub async fn stream_faults(&self) -> Result<Vec<StreamFault>> {
        let rebuild = || "run `quorate streams rebuild`".to_owned();
        let mut faults = Vec::new();
        for stream in streams(&self.subjects) {
            let name = self.stream_name(stream.name);
            let config = self.config_of(&name).await?;
            let mut add = |fault: &str, remedy, loses_data| {
                faults.push(StreamFault { fault: format!("the stream {name} {fault}"), remedy, loses_data })
            };
            for (fault, remedy) in losses(stream, &name, &config, &self.config_for(stream, None, 1)) {
                add(fault, remedy, true);
            }
            if replicas_of(&config) < self.options.replicas {
                add("has fewer replicas than the journal", rebuild(), false);
            }
            if self.limits_consumers_by_default(&config) {
                add("takes only as many consumers as the broker's default allows", rebuild(), false);
            }
        }
        if self.options.replicas > 1 && !self.account_limits_storage().await? {
            faults.push(StreamFault {
                fault:
                    "the account has no limit on storage, and a cluster that reaches `max_file_store` stops for good"
                        .to_owned(),
                remedy: "give the account a `max_file` of less than `max_file_store` times the replicas".to_owned(),
                loses_data: false,
            });
        }
        Ok(faults)
    }

    /// A cluster refuses a write at an account's limit. At its servers' limit, it elects no more leaders, and so cannot purge.
    async fn account_limits_storage(&self) -> Result<bool> {
        let account: Value = self.exchange(&quorate_wire::Message::bare("$JS.API.INFO".to_owned(), "")).await??;
        let tier = &account["tiers"][format!("R{}", self.options.replicas)];
        Ok([&account, tier].iter().any(|it| is_set(&it["limits"], "max_storage")))
    }

    /// The server's version, and whether it is one of a cluster.
    pub fn server(&self) -> (String, bool) {
        (self.client.server_info().version, self.is_in_cluster())
    }

    /// The time at which the broker stores a write that is sent now.
    pub async fn broker_time_ms(&self) -> Result<u64> {
        let probe = self.probe();
        self.append(&probe).await?;
        Ok(self.last(&probe.subject).await?.map_or(0, |stored| stored.at_ms))
    }
}
