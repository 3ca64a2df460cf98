//! `quorate serve`. A service may be started before the servers that it needs: it waits for them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use quorate_agents::Stubs;
use quorate_bus::{Nats, Redis};
use quorate_formats::{Project, Severity, Strictness};
use quorate_ledger::{Database, Ledger, Librarian, TimedTables, WrongDatabase};
use quorate_runtime::{Runtime, persist};
use quorate_telemetry::Telemetry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::health::{Health, Started};
use super::listener::{Connections, answer_at};
use super::shared;
use crate::failure::{Failure, Result};
use crate::settings::Settings;
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Arguments {
    /// The service to run
    role: Role,
    /// Answers that stand in for models. A worker uses them for drafts, never for releases
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Role {
    Gateway,
    Worker,
    Coordinator,
    Ledger,
    All,
}

impl Role {
    fn includes(self, role: Role) -> bool {
        self == role || self == Self::All
    }
}

pub async fn serve(context: &Context, Arguments { role, stubs }: Arguments) -> Result<ExitCode> {
    if stubs.is_some() && !role.includes(Role::Worker) {
        return Err(Failure::Invalid("--stubs is for workers".to_owned()));
    }
    let settings = &context.settings;
    let stop = on_signal();
    let starting = start(settings, role, files::stubs(stubs.as_deref())?, &[], Some(super::redis(settings)?), &stop);
    match stop.run_until_cancelled(starting).await.transpose()? {
        Some((_, services)) => until_stopped(services).await,
        None => Ok(ExitCode::SUCCESS),
    }
}

/// SIGTERM or SIGINT asks for a drain. A second one ends the process at once.
pub fn on_signal() -> CancellationToken {
    let stop = CancellationToken::new();
    let listen = |kind| signal(kind).expect("these signals can be handled");
    let mut terminate = listen(SignalKind::terminate());
    let mut interrupt = listen(SignalKind::interrupt());
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if asked.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            asked.cancel();
        }
    });
    stop
}

pub struct Services {
    runtime: Runtime,
    telemetry: Arc<Telemetry>,
    tasks: JoinSet<()>,
    connections: Connections,
    /// It gives a refusal if that is what stopped the process.
    ledger: Option<JoinHandle<Option<WrongDatabase>>>,
}

/// Those that the setting `project` names, as one.
pub fn projects_of(settings: &Settings) -> Result<Project> {
    let mut all = Project::default();
    for path in &settings.project {
        let family = files::families(std::slice::from_ref(path), Strictness::Draft, Severity::Warning)?;
        all.absorb(files::sound(family)?.project);
    }
    Ok(all)
}

pub async fn start(
    settings: &Settings,
    role: Role,
    stubs: Stubs,
    projects: &[PathBuf],
    redis: Option<Arc<Redis>>,
    stop: &CancellationToken,
) -> Result<(Runtime, Services)> {
    let mut project = if role.includes(Role::Worker) { projects_of(settings)? } else { Project::default() };
    // The folders of `dev` may be empty, or have faults that are about to be mended.
    projects
        .iter()
        .flat_map(|path| files::families(std::slice::from_ref(path), Strictness::Draft, Severity::Warning))
        .for_each(|it| project.absorb(it.project));
    let mut worker = settings.worker(stubs, &project)?;
    let options = super::nats_options(settings)?;
    let service = format!("quorate-{role:?}").to_lowercase();
    let telemetry = tokio::task::block_in_place(|| Telemetry::start(&service));
    let telemetry = Arc::new(telemetry.map_err(|fault| Failure::Invalid(format!("traces: {fault}")))?);
    let started = Arc::<OnceLock<Runtime>>::default();
    let probed = Arc::<OnceLock<Started>>::default();
    let is_gateway = role.includes(Role::Gateway);
    let api = settings.api_options(started.clone(), stop.clone());
    let fleet_settings = api.settings.clone();
    let connections = Connections::default();
    if let Some(address) = settings.listen {
        let health = Health {
            started: probed.clone(),
            telemetry: telemetry.clone(),
            needs_barriers: role.includes(Role::Coordinator),
            stop: stop.clone(),
            is_gateway,
        };
        let routes = match health.routes() {
            (probes, metrics) if is_gateway => probes.merge(quorate_gateway::routes(api, metrics)),
            (probes, metrics) => probes.route("/metrics", metrics),
        };
        let url = answer_at(address, routes, connections.clone()).await?;
        tracing::info!(url, "listening");
        worker.callback_url = worker.callback_url.or(is_gateway.then_some(url));
    }
    let connect = async || match Nats::connect(settings.prefix.clone(), options.clone()).await {
        Err(error @ quorate_bus::Error::Unavailable(_)) => Err(error),
        settled => Ok(settled),
    };
    let nats = persist("connecting", &connect).await?;
    let runtime = super::runtime(&nats, redis.clone(), Some(telemetry.clone()));
    let given = shared::given(settings, role.includes(Role::Worker));
    // Only `quorate dev` has no Redis.
    if redis.is_none() {
        shared::replace_all(&given, &nats, &runtime).await?;
    }
    let joining = async || match join_fleet(&given, &nats, &runtime).await {
        Err(passing @ Failure::Unavailable(_)) => Err(passing),
        settled => Ok(settled),
    };
    persist("joining the fleet", &joining).await?;
    if let Some(url) = settings.nats_monitor_url.clone().filter(|_| nats.replicas() == 1) {
        tokio::spawn(super::durability::warn_unless_synced(url));
    }
    let mut tasks = JoinSet::new();
    // First, so that a process whose ledger is refused has taken no work.
    let ledger = if role.includes(Role::Ledger) { Some(start_ledger(settings, &runtime, stop).await?) } else { None };
    let (ledger, database) = ledger.unzip();
    if is_gateway {
        tasks.spawn(quorate_gateway::serve(runtime.clone(), stop.clone()));
        if let Some(slack) = settings.slack.clone() {
            tasks.spawn(slack.serve(runtime.clone(), stop.clone()));
        }
    }
    if role.includes(Role::Coordinator) {
        tasks.spawn(quorate_coordinator::serve(runtime.clone(), stop.clone()));
        tokio::spawn(async move {
            if let Some(policy) = async { redis?.unsafe_eviction_policy().await }.await {
                tracing::warn!("Redis may evict barriers under `maxmemory-policy {policy}`; set it to `noeviction`");
            }
        });
    }
    if role.includes(Role::Worker) {
        tasks.spawn(quorate_worker::serve(runtime.clone(), worker, stop.clone()));
    }
    fleet_settings.get_or_init(|| Box::new(shared::OnBroker { nats: nats.clone(), runtime: runtime.clone() }));
    started.get_or_init(|| runtime.clone());
    probed.get_or_init(|| Started { runtime: runtime.clone(), nats, database });
    tracing::info!(?role, "serving");
    Ok((runtime.clone(), Services { runtime, telemetry, tasks, connections, ledger }))
}

/// Refuses streams that would lose data, and settings that are not the fleet's.
async fn join_fleet(given: &shared::Values, nats: &Nats, runtime: &Runtime) -> Result<()> {
    for found in nats.stream_faults().await? {
        if found.loses_data {
            return Err(Failure::Failed(format!("{}; {}", found.fault, found.remedy)));
        }
        tracing::warn!("{}; {}", found.fault, found.remedy);
    }
    shared::adopt_in_service(given.clone(), nats, runtime).await
}

pub async fn until_stopped(
    Services { runtime, telemetry, mut tasks, connections, ledger }: Services,
) -> Result<ExitCode> {
    let panicked = |error| Failure::Failed(format!("a service failed: {error}"));
    let others = async {
        while let Some(ended) = tasks.join_next().await {
            ended.map_err(panicked)?;
        }
        Ok(())
    };
    let ledger = async {
        let Some(ledger) = ledger else { return Ok(None) };
        ledger.await.map_err(panicked)
    };
    let ((), refusal) = tokio::try_join!(others, ledger)?;
    connections.close().await;
    // The last acknowledgements may still be in the connection's buffer. If they are lost, the messages come again.
    let _ = runtime.bus.broker.flush().await;
    tokio::task::block_in_place(|| telemetry.flush());
    match refusal {
        Some(refusal) => Err(refusal.into()),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// A ledger that is refused later stops the whole process, as a signal does.
async fn start_ledger(
    settings: &Settings,
    runtime: &Runtime,
    stop: &CancellationToken,
) -> Result<(JoinHandle<Option<WrongDatabase>>, Arc<Database>)> {
    let url = super::ledger::database_url(settings)?;
    let open = async || match Database::open(&url, settings.prefix.prefix()).await {
        Err(error @ (quorate_ledger::Error::Database(_) | quorate_ledger::Error::Unavailable(_))) => Err(error),
        settled => Ok(settled),
    };
    let database = Arc::new(persist("opening the ledger", &open).await?);
    let ledger = Ledger::join(runtime.clone(), Arc::new(TimedTables(database.clone()))).await?;
    let listen = || Librarian::listen(runtime.bus.clone(), database.clone());
    let librarian = AbortOnDropHandle::new(tokio::spawn(persist("listening for searches", listen).await));
    let stop = stop.clone();
    let serving = tokio::spawn(async move {
        let refusal = stop.run_until_cancelled(ledger.serve()).await;
        drop(librarian);
        stop.cancel();
        refusal
    });
    Ok((serving, database))
}
