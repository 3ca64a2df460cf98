//! The registry: plans by their hash, and for each workflow a chain of revisions of its [`RegistryEntry`].
//!
//! A revision is written create-only, so of two changes made at once, one is made again on top of the other.

mod canary;
mod entry;

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_bus::{Bus, Since};
use quorate_plan::{Kind, Plan, PlanError, PlanHash, Trigger, is_name};
use quorate_wire::{Code, Error as Refusal, Message, Run, Unreadable};
use serde_json::Value;
use tokio::sync::watch;

use crate::{Blobs, Error, Refusable, Result, SharedReads, persist};

pub use canary::{Canary, CanaryTerms, DeployedCanary, Withdrawal};
use entry::Deployment;
pub use entry::RegistryEntry;

pub(crate) type Plans = quick_cache::sync::Cache<PlanHash, Arc<Plan>>;

/// Every workflow, by id, kept up to date.
pub type Catalog = watch::Receiver<BTreeMap<String, RegistryEntry>>;

#[derive(Clone)]
pub struct Deployed {
    pub plan: Arc<Plan>,
    pub hash: PlanHash,
    pub released: bool,
    pub canary: Option<Arc<DeployedCanary>>,
}

/// What a replay does differently.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub input: Option<Value>,
    /// By default, the current one.
    pub version: Option<String>,
    /// Make every check, and start nothing.
    pub dry_run: bool,
}

fn read_entry(message: &Message) -> Result<RegistryEntry> {
    let entry: Value = serde_json::from_slice(&message.body).map_err(Error::malformed)?;
    match entry["format"].as_u64() {
        Some(newer) if newer > RegistryEntry::FORMAT.into() => Err(Unreadable::Newer(newer as u32).into()),
        _ => serde_json::from_value(entry).map_err(Error::malformed),
    }
}

fn unknown(workflow_id: &str) -> Refusal {
    let name: String = workflow_id.chars().take(200).collect();
    Refusal::fatal(Code::UnknownWorkflow, format!("no workflow `{name}` is deployed"))
}

pub struct Registry {
    pub(crate) bus: Bus,
    pub(crate) blobs: Arc<Blobs>,
    pub(crate) shared_reads: Arc<SharedReads>,
    pub(crate) plans: Plans,
}

impl Registry {
    pub async fn plan_of(&self, run: &Run) -> Result<Arc<Plan>> {
        self.plan_by_hash(&run.plan_hash).await
    }

    pub async fn plan_by_hash(&self, hash: &str) -> Result<Arc<Plan>> {
        self.plan(&PlanHash::parse(hash).ok_or_else(|| Error::malformed("it names no plan"))?).await
    }

    async fn plan(&self, hash: &PlanHash) -> Result<Arc<Plan>> {
        let load = async {
            let bytes = Box::pin(self.blobs.load_chunks(&self.plan_subject(hash))).await?;
            match Plan::from_bytes(&bytes.ok_or_else(|| Error::malformed("its plan is not in the registry"))?) {
                Ok(plan) => Ok(Arc::new(plan)),
                Err(PlanError::Newer(format)) => Err(Unreadable::Newer(format).into()),
                Err(error) => Err(Error::malformed(error)),
            }
        };
        self.plans.get_or_insert_async(hash, load).await
    }

    fn plan_subject(&self, hash: &PlanHash) -> String {
        self.bus.subjects.of(format_args!("registry.plan.{hash}"))
    }

    fn entry_subject(&self, workflow_id: &str, revision: impl std::fmt::Display) -> String {
        self.bus.subjects.of(format_args!("registry.workflow.{workflow_id}.{revision}"))
    }

    pub async fn entry(&self, workflow_id: &str) -> Refusable<RegistryEntry> {
        let mut latest = None;
        if is_name(workflow_id) {
            latest = self.shared_reads.last(&self.entry_subject(workflow_id, "*")).await?;
        }
        Ok(latest.map(|stored| read_entry(&stored.message)).transpose()?.ok_or_else(|| unknown(workflow_id)))
    }

    pub async fn resolve(&self, workflow_id: &str, version: Option<&str>) -> Refusable<Deployed> {
        let found = self.entry(workflow_id).await?.and_then(|entry| Ok((entry.resolve(version)?.1.clone(), entry)));
        let (deployment, entry) = match found {
            Ok(found) => found,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut deployed = self.load(&deployment).await?;
        if let Some(canary) = entry.live_canary().filter(|_| version.is_none()) {
            let own = Box::pin(self.load(&entry.versions[&canary.version])).await?;
            deployed.canary = Some(Arc::new(DeployedCanary {
                deployed: own,
                name: entry.canary_name(canary),
                percent: canary.terms.percent,
            }));
        }
        Ok(Ok(deployed))
    }

    async fn load(&self, Deployment { plan: hash, released, .. }: &Deployment) -> Result<Deployed> {
        Ok(Deployed { plan: self.plan(hash).await?, hash: hash.clone(), released: *released, canary: None })
    }

    /// Stores a plan under no name, so that only whoever holds it can start a run of it.
    pub async fn store_unnamed(&self, plan: &Plan, released: bool) -> Result<Deployed> {
        let bytes = plan.to_bytes();
        let hash = PlanHash::of(&bytes);
        self.blobs.store_chunks(&self.plan_subject(&hash), &bytes.into()).await?;
        Ok(Deployed { plan: self.plan(&hash).await?, hash, released, canary: None })
    }

    /// Like [`Self::store_unnamed`], for a draft whose queues no deployed workflow has. Its steps go to a queue for all such.
    pub async fn store_inline(&self, mut plan: Plan) -> Result<Deployed> {
        for node in &mut plan.nodes {
            if let Kind::Step(step) = &mut node.kind {
                step.queue = RegistryEntry::INLINE.to_owned();
            }
        }
        // Workers learn of queues from the registry. Whoever loses this write finds the same entry there.
        if self.entry(RegistryEntry::INLINE).await?.is_err() {
            let workflow_id = RegistryEntry::INLINE.to_owned();
            let queues = [RegistryEntry::INLINE.to_owned()].into();
            self.revise(
                &RegistryEntry::default(),
                &mut RegistryEntry { format: RegistryEntry::FORMAT, workflow_id, queues, ..RegistryEntry::default() },
            )
            .await?;
        }
        self.store_unnamed(&plan, false).await
    }

    /// Returns the entry as it then stands, and whether it changed. With `terms`, a version that would replace the
    /// current one becomes its canary.
    pub async fn deploy(
        &self,
        plan: &Plan,
        released: bool,
        aliases: &[String],
        terms: Option<CanaryTerms>,
    ) -> Refusable<(RegistryEntry, bool)> {
        let workflow = &plan.workflow;
        let bytes = plan.to_bytes();
        let source = if let Trigger::Subject(subject) = &plan.trigger { Some(subject.as_str()) } else { None };
        let written = plan.side_effects.iter().chain(plan.output.events.iter().map(|event| &event.subject));
        if let Some(own) = written.map(String::as_str).chain(source).find(|it| self.bus.subjects.strip(it).is_some()) {
            return Ok(Err(Refusal::fatal(
                Code::InvalidName,
                format!("the subject `{own}` is under this fleet's own prefix"),
            )));
        }
        if workflow.id == RegistryEntry::INLINE {
            return Ok(Err(Refusal::fatal(Code::InvalidName, format!("the id `{}` is Quorate's own", workflow.id))));
        }
        let hash = PlanHash::of(&bytes);
        self.blobs.store_chunks(&self.plan_subject(&hash), &bytes.into()).await?;
        let deployment =
            Deployment { plan: hash, source_digest: workflow.source_digest.clone(), released, withdrawn: false };
        loop {
            let new = || RegistryEntry {
                format: RegistryEntry::FORMAT,
                workflow_id: workflow.id.clone(),
                ..RegistryEntry::default()
            };
            let old = self.entry(&workflow.id).await?.unwrap_or_else(|_| new());
            let before = match old.release_before(&workflow.version) {
                Some(release) => Some(self.plan(&release.plan).await?),
                None => None,
            };
            let mut entry = old.clone();
            let replaced = old.resolve(None).ok().filter(|(_, it)| it.source_digest != workflow.source_digest);
            let now_ms = self.bus.now_ms();
            let deployed = match terms.zip(replaced) {
                Some((terms, (_, current))) => {
                    let current = self.plan(&current.plan).await?;
                    entry
                        .add_version(plan, deployment.clone(), before.as_deref())
                        .and_then(|()| canary::check_has_no_alias(aliases))
                        .and_then(|()| canary::check_can_share_runs(&current, plan, terms.limits))
                        .and_then(|()| entry.start_canary(&old, &workflow.version, terms, now_ms))
                }
                None => entry
                    .deploy(plan, deployment.clone(), before.as_deref(), now_ms)
                    .and_then(|()| aliases.iter().try_for_each(|it| entry.set_alias(it, &workflow.version))),
            };
            if let Err(refusal) = deployed {
                return Ok(Err(refusal));
            }
            if let Some(changed) = self.revise(&old, &mut entry).await? {
                return Ok(Ok((entry, changed)));
            }
        }
    }

    /// Keeps the text that a plan was read from, for clients that ask for it back.
    pub async fn keep_source(&self, plan: &PlanHash, source: &Value) -> Result<()> {
        // Every writer must write the same bytes.
        let mut source = source.clone();
        source.sort_all_objects();
        self.blobs.store_chunks(&self.source_subject(plan), &crate::stamp(source).into()).await
    }

    /// With the time at which it was first kept.
    pub async fn source(&self, plan: &PlanHash) -> Result<Option<(Value, u64)>> {
        let subject = self.source_subject(plan);
        let found = self.blobs.load_chunks(&subject).await?.zip(self.bus.broker.last(&format!("{subject}.*")).await?);
        found.map(|(bytes, stored)| Ok((crate::unstamp(&bytes)?, stored.at_ms))).transpose()
    }

    fn source_subject(&self, plan: &PlanHash) -> String {
        self.bus.subjects.of(format_args!("registry.source.{plan}"))
    }

    /// Deploys a workflow and its children as drafts, where there is no other version. So every alias means that one.
    pub async fn deploy_together(&self, plans: &[Plan]) -> Refusable<()> {
        for plan in plans {
            let calls = plans.iter().flat_map(Plan::calls).filter(|call| call.workflow_id == plan.workflow.id);
            let aliases = calls
                .filter_map(|call| call.version.clone())
                .filter(|it| it != "latest" && semver::VersionReq::parse(it).is_err());
            if let Err(refusal) = self.deploy(plan, false, &aliases.collect::<Vec<_>>(), None).await? {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(()))
    }

    pub async fn amend(
        &self,
        workflow_id: &str,
        change: impl Fn(&mut RegistryEntry) -> std::result::Result<(), Refusal>,
    ) -> Refusable<RegistryEntry> {
        loop {
            let changed = self.entry(workflow_id).await?.and_then(|old| {
                let mut entry = old.clone();
                change(&mut entry).map(|()| (old, entry))
            });
            let Ok((old, mut entry)) = changed else { return Ok(changed.map(|(_, entry)| entry)) };
            if self.revise(&old, &mut entry).await?.is_some() {
                return Ok(Ok(entry));
            }
        }
    }

    /// The definitions that came with their requests are held and let go too.
    pub async fn set_all_paused(&self, paused: bool) -> Result<()> {
        for entry in self.entries().await? {
            let set = |entry: &mut RegistryEntry| {
                entry.paused = paused;
                Ok(())
            };
            self.amend(&entry.workflow_id, set).await?.map_err(|refusal| Error::malformed(refusal.message))?;
        }
        Ok(())
    }

    /// Says whether anything changed, or `None` if someone else's revision came first.
    async fn revise(&self, old: &RegistryEntry, entry: &mut RegistryEntry) -> Result<Option<bool>> {
        if entry == old {
            return Ok(Some(false));
        }
        // Done here, so that an event that is published right after a deploy waits for a gateway.
        if let Ok((_, current)) = entry.resolve(None)
            && let Trigger::Subject(subject) = &self.plan(&current.plan).await?.trigger
        {
            self.bus.broker.source(&entry.workflow_id, subject).await?;
        }
        entry.revision += 1;
        let body = serde_json::to_vec(entry).expect("an entry has only text keys");
        let message = Message::bare(self.entry_subject(&entry.workflow_id, entry.revision), body);
        let is_ours = self.bus.broker.create(&message).await?
            || self.bus.broker.last(&message.subject).await?.is_some_and(|stored| stored.message.body == message.body);
        Ok(is_ours.then_some(true))
    }

    pub async fn workflows(&self) -> Result<Vec<RegistryEntry>> {
        Ok(self.entries().await?.into_iter().filter(|entry| entry.workflow_id != RegistryEntry::INLINE).collect())
    }

    /// For a filter: the id of the workflow that has this as its legacy id, unless one has it as its own.
    pub async fn id_meant_by(&self, name: Option<String>) -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        if self.entry(&name).await?.is_ok() {
            return Ok(Some(name));
        }
        let has_it = |entry: &RegistryEntry| entry.legacy_id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&name));
        let found = self.entries().await?.into_iter().find(has_it);
        Ok(Some(found.map_or(name, |entry| entry.workflow_id)))
    }

    /// As they are now, by id.
    pub(crate) async fn entries(&self) -> Result<Vec<RegistryEntry>> {
        let revisions = self.bus.broker.scan(&self.entry_subject("*", "*")).await?;
        let entries = revisions.iter().filter_map(|stored| read_entry(&stored.message).ok());
        Ok(entries.map(|entry| (entry.workflow_id.clone(), entry)).collect::<BTreeMap<_, _>>().into_values().collect())
    }

    /// Returns once it holds all that is deployed. It follows the registry for as long as anyone keeps it.
    pub async fn catalog(self: &Arc<Self>) -> Catalog {
        let (sender, mut catalog) = watch::channel(BTreeMap::new());
        let registry = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = persist("reading the registry", || registry.follow_registry(&sender)) => {}
                () = sender.closed() => {}
            }
        });
        catalog.changed().await.expect("the sender outlives every receiver");
        catalog.mark_changed();
        catalog
    }

    async fn follow_registry(&self, catalog: &watch::Sender<BTreeMap<String, RegistryEntry>>) -> Result<()> {
        const CHECK_STREAM_EVERY: std::time::Duration = std::time::Duration::from_secs(10);
        let filter = self.entry_subject("*", "*");
        let broker = &self.bus.broker;
        loop {
            let incarnation = broker.incarnation(&filter).await?;
            let mut entries = BTreeMap::new();
            let mut cursor = broker.cursor(&filter, Since::Sequence(1)).await?;
            let mut batch = cursor.read().await?;
            // The positions of a cursor mean nothing in a stream that was made anew.
            while broker.incarnation(&filter).await? == incarnation {
                while !batch.is_empty() {
                    for stored in batch {
                        match read_entry(&stored.message) {
                            Ok(entry) => drop(entries.insert(entry.workflow_id.clone(), entry)),
                            Err(error) => tracing::warn!("{} is passed over: {error}", stored.message.subject),
                        }
                    }
                    batch = cursor.read().await?;
                }
                catalog.send_replace(entries.clone());
                batch = tokio::time::timeout(CHECK_STREAM_EVERY, cursor.wait()).await.unwrap_or(Ok(Vec::new()))?;
            }
        }
    }
}
