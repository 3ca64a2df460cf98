//! `quorate dev`: a whole fleet on this machine, with its data in a folder.

use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use quorate_formats::{Severity, Strictness};
use quorate_runtime::Runtime;
use tokio::process::{Child, Command};

use super::serve::{self, Role};
use crate::failure::{Failure, Result};
use crate::output::note;
use crate::settings::Settings;
use crate::{Context, files};

const USUAL_PORT: u16 = 8080;
/// Under a name of its own, so that it hides no other nats-server on the PATH.
const BUNDLED_BROKER: &str = "quorate-nats-server";
const SYNCED: &str = "jetstream { sync_interval: always }\n";
const POLL_EVERY: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Arguments {
    /// Contracts, or folders of them. They are deployed as drafts
    paths: Vec<PathBuf>,
    /// Answers that stand in for models
    #[arg(long, value_name = "FILE")]
    stubs: Option<PathBuf>,
    /// The broker's program. By default, the one that came with Quorate, or else the one on the PATH
    #[arg(long, env = "QUORATE_NATS_SERVER", value_name = "FILE")]
    nats_server: Option<PathBuf>,
}

pub async fn dev(context: &Context, Arguments { paths, stubs, nats_server }: Arguments) -> Result<ExitCode> {
    let stubs = files::stubs(stubs.as_deref())?;
    let stop = serve::on_signal();
    let address = context.settings.listen.map_or_else(free_address, Ok)?;
    let mut settings = context.settings.clone();
    settings.listen = Some(address);
    settings.keyless.get_or_insert(true);
    let settings = &settings;
    if let Some(missing) = paths.iter().find(|path| !path.exists()) {
        return Err(Failure::of_file(missing, "there is no such file or folder"));
    }
    // Contracts that have faults are reported as they are deployed, and may be what the stubs are for.
    if let Ok(family) = files::families(&paths, Strictness::Draft, Severity::Warning)
        && !family.plans.is_empty()
        && family.faults.iter().all(|fault| fault.severity != Severity::Error)
    {
        files::check_stubs(&stubs, &family.plans)?;
    }
    let log = settings.data_dir.join("nats.log");
    let mut broker = start_broker(settings, nats_server, &log).await?;
    let serving = async {
        let starting = stop.run_until_cancelled(serve::start(settings, Role::All, stubs, &paths, None, &stop));
        let Some((runtime, services)) = starting.await.transpose()? else { return Ok(ExitCode::SUCCESS) };
        note(format_args!("The broker is at {}, and its data in {}.", settings.nats_url, settings.data_dir.display()));
        note(format_args!("The console and the API are at http://{address}"));
        tokio::select! {
            status = serve::until_stopped(services) => status,
            never = deploy_on_save(context, &runtime, &paths) => match never {},
        }
    };
    let status = tokio::select! {
        status = serving => status,
        _ = broker.wait() => return Err(Failure::Failed(format!("nats-server ended; see {}", log.display()))),
    };
    // Asked, not killed, so that it stores all that it holds.
    if let Some(process) = broker.id().and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
        let _ = rustix::process::kill_process(process, rustix::process::Signal::INT);
        let _ = broker.wait().await;
    }
    status
}

/// The usual port or, if something else has that, any.
fn free_address() -> Result<std::net::SocketAddr> {
    let choices = [USUAL_PORT, 0].map(|port| std::net::SocketAddr::from(([127, 0, 0, 1], port)));
    std::net::TcpListener::bind(&choices[..])
        .and_then(|it| it.local_addr())
        .map_err(|error| Failure::Failed(error.to_string()))
}

async fn start_broker(settings: &Settings, program: Option<PathBuf>, log: &std::path::Path) -> Result<Child> {
    let address = settings.nats_url.trim_start_matches("nats://").trim_end_matches('/');
    let port = ["127.0.0.1:", "localhost:"].iter().find_map(|host| address.strip_prefix(host)?.parse::<u16>().ok());
    let port = port.ok_or_else(|| {
        Failure::Invalid("`dev` starts a broker of its own, so its NATS URL must be nats://127.0.0.1:PORT".to_owned())
    })?;
    // Otherwise the services would join whatever is listening there.
    if let Err(error) = tokio::net::TcpListener::bind(("127.0.0.1", port)).await {
        return Err(Failure::Failed(format!("port {port}: {error}; choose another in QUORATE_NATS_URL")));
    }
    std::fs::create_dir_all(&settings.data_dir).map_err(|error| Failure::of_file(&settings.data_dir, error))?;
    let program =
        program.or_else(|| files::beside_this_program(BUNDLED_BROKER)).unwrap_or_else(|| "nats-server".into());
    let cannot_start =
        |error| Failure::Failed(format!("cannot start nats-server: {error}; install it, or give --nats-server"));
    let config = settings.data_dir.join("nats.conf");
    std::fs::write(&config, SYNCED).map_err(|error| Failure::of_file(&config, error))?;
    let check = broker_command(&program).arg("-t").arg("--config").arg(&config).output().await;
    let mut command = broker_command(&program);
    if check.map_err(cannot_start)?.status.success() {
        command.arg("--config").arg(&config);
    } else {
        note("warning: this nats-server cannot sync each write, so a loss of power can lose runs; 2.10 and later can");
    }
    command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &port.to_string()]);
    command.arg("--store_dir").arg(settings.data_dir.join("nats")).arg("--log").arg(log);
    // A group of its own keeps Ctrl-C from it while the worker drains.
    let mut broker = command.process_group(0).kill_on_drop(true).spawn().map_err(cannot_start)?;
    // The services would warn of a broker that is not there yet, and then wait a second.
    while tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err() && matches!(broker.try_wait(), Ok(None)) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(broker)
}

fn broker_command(program: &std::path::Path) -> Command {
    let mut command = Command::new(program);
    // Debian puts it in /usr/sbin. It needs none of the models' keys.
    command.env_clear().env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    command.stdin(Stdio::null());
    command
}

/// A contract with faults is reported, and the last good one goes on serving.
async fn deploy_on_save(context: &Context, runtime: &Runtime, paths: &[PathBuf]) -> std::convert::Infallible {
    let client = &super::client::Client::in_process(&context.settings, runtime.clone(), None, Vec::new());
    let mut known = std::collections::HashMap::new();
    loop {
        // A child is found beside its parent, so a change to any contract in a folder counts for all in it.
        let mut folders = std::collections::HashMap::new();
        for contract in paths.iter().flat_map(|path| files::contracts(std::slice::from_ref(path)).unwrap_or_default()) {
            let folder = contract.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
            let texts = folders.entry(folder.to_owned()).or_insert_with(|| {
                let beside =
                    quorate_formats::find_contracts(folder).into_iter().flat_map(|(_, path)| std::fs::read(path));
                quorate_plan::digest(beside.collect::<Vec<_>>().concat())
            });
            let texts = (std::fs::read(&contract).ok(), texts.clone());
            if known.insert(contract.clone(), texts.clone()).as_ref() != Some(&texts) {
                let deploying = async {
                    let mut plans =
                        files::sound(files::families(&[contract], Strictness::Draft, Severity::Warning)?)?.plans;
                    // One person both starts and approves here. The gates have been checked as the files were read.
                    plans.iter_mut().for_each(|plan| plan.is_high_impact = false);
                    super::registry::deploy_plans(context, client, &plans, true, &[], Default::default()).await
                };
                if let Err(failure) = deploying.await {
                    failure.report();
                }
            }
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
