//! Code from a contract, run under bubblewrap. It sees the system's programs and an empty folder, and nothing else.

use std::sync::Arc;
use std::time::Duration;

use quorate_plan::{Language, Script};
use quorate_wire::{Code, Error};
use serde_json::Value;

use super::command::exchange;
use super::{Sent, Tools, not_configured, process};

const MAX_PROCESSES: u32 = 64;
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const WALLS: &str = "bwrap --unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session \
    --uid 65534 --gid 65534 --clearenv --setenv PATH /usr/local/bin:/usr/bin:/bin --setenv HOME /tmp --setenv LANG C.UTF-8 \
    --ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 \
    --ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache \
    --dev /dev --remount-ro /dev";

fn command_line(Script { language, source, memory_mb }: &Script) -> Vec<String> {
    let interpreter = match language {
        Language::Python => "python3 -I -c",
        Language::Shell => "sh -c",
    };
    // The folder is in memory, so it has the same limit.
    let bytes = u64::from(*memory_mb) << 20;
    let words = format!(
        "{WALLS} --size {bytes} --tmpfs /tmp --chdir /tmp --remount-ro / \
         -- prlimit --as={bytes} --nproc={MAX_PROCESSES} --core=0 -- {interpreter}"
    );
    words.split_whitespace().chain([source.as_str()]).map(str::to_owned).collect()
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::fatal(
        Code::SandboxUnavailable,
        format!("code needs bubblewrap 0.8 or later, and user namespaces; bwrap {cause}"),
    )
}

async fn confine(code: &Script, arguments: &Value, failed: fn(String) -> Error) -> Result<Sent, Error> {
    let command = process::command(&command_line(code))?;
    let sent = exchange(command, arguments, &Arc::default(), |_, how| failed(how).into()).await;
    sent.map_err(|error| unavailable(format_args!("cannot be started: {error}")))
}

/// A program that does nothing tells a broken sandbox from broken code.
async fn probe() -> Result<(), Error> {
    let nothing = Script { language: Language::Shell, source: String::new(), memory_mb: 64 };
    match confine(&nothing, &Value::Null, unavailable).await? {
        Sent::Done(_) => Ok(()),
        Sent::Refused { error, .. } | Sent::Unknown(error) | Sent::Busy { error, .. } => Err(error),
    }
}

pub(super) async fn run(code: &Script, arguments: &Value) -> Result<Sent, Error> {
    confine(code, arguments, |how| Error::fatal(Code::CodeFailed, format!("the code {how}"))).await
}

impl Tools {
    pub(super) async fn check_sandbox(&self) -> Result<(), Error> {
        if !self.settings.allows_code {
            return Err(not_configured("this worker runs no code; set `allow_code = true` in quorate.toml"));
        }
        let probed = tokio::time::timeout(PROBE_TIMEOUT, self.has_sandbox.get_or_try_init(probe)).await;
        probed.map_err(|_| unavailable("did not end within a minute"))??;
        Ok(())
    }
}
