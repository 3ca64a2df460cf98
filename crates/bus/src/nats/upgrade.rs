//! Dividing the one journal stream of format 1 into partitions. Whoever connects first does it, or goes on with it.
//!
//! The old stream first gives up its subjects, so that no service of format 1 can write any more. It is deleted last, and
//! nobody uses the partitions until then. Such a service then refuses to start, since it cannot make its stream again.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Nats;
use crate::{Error, Result, Store};

const FORMER_JOURNAL: &str = "JOURNAL";

impl Nats {
    /// Returns its settings, or `None` if there is no such stream.
    pub(super) async fn seal_former_journal(&self) -> Result<Option<Value>> {
        let name = self.stream_name(FORMER_JOURNAL);
        if self.stream_info(&name).await?.is_none() {
            return Ok(None);
        }
        // Asked before the stream is read again: once someone has sealed it, the services are upgraded ones.
        let has_services = self.has_services().await?;
        let Some(mut info) = self.stream_info(&name).await? else { return Ok(None) };
        let config = &mut info["config"];
        let sealed = json!([self.subjects.of("former-journal")]);
        if config["subjects"] != sealed {
            if has_services {
                let reason =
                    "services of an earlier release are running; stop them all, so that the journal can be upgraded";
                return Err(Error::Unavailable(reason.to_owned()));
            }
            config["subjects"] = sealed;
            self.api::<IgnoredAny>(&format!("STREAM.UPDATE.{name}"), config).await??;
        }
        Ok(Some(config.take()))
    }

    pub(super) async fn divide_former_journal(&self) -> Result<()> {
        let name = self.stream_name(FORMER_JOURNAL);
        tracing::info!("dividing {name} into {} streams", self.subjects.partitions().len());
        let dividing = async {
            let mut sequence = 0;
            while let Some(mut message) = self.next_to_copy(&name, &mut sequence).await? {
                if let Some(subject) = self.subjects.in_its_partition(&message.subject) {
                    message.subject = subject;
                    self.create(&message).await?;
                }
            }
            self.delete_stream(&name).await
        };
        match dividing.await {
            // Another process was quicker.
            Err(_) if self.stream_info(&name).await?.is_none() => Ok(()),
            other => other,
        }
    }
}
