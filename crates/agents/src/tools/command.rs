//! Tools that are local programs: JSON on standard input, and JSON on standard output.

use std::process::Stdio;

use quorate_wire::{Error, MAX_VALUE_BYTES};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use tokio::process::{Child, Command};

use super::{Secrets, Sent, Tools, not_configured, too_large};

/// The statuses of sysexits.h by which a program says that it did nothing.
const REFUSED: i32 = 65;
const TRY_AGAIN: i32 = 75;

/// Ends whatever the program started, if the call is given up.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.expect("it was piped").take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).await.map(|_| bytes)
}

pub(super) fn start(mut command: Command) -> std::io::Result<Child> {
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

/// Hands a program its arguments and waits for its end. `failed` is given its exit status and its last complaint.
pub(super) async fn exchange(
    mut child: Child,
    arguments: &Value,
    secrets: &Secrets,
    failed: impl Fn(Option<i32>, String) -> Sent,
) -> Sent {
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut input = child.stdin.take().expect("it was piped");
    // A program need not read its input.
    let writing = async move { Ok(_ = input.write_all(format!("{arguments}\n").as_bytes()).await) };
    let ended = tokio::try_join!(writing, read(child.stdout.take()), read(child.stderr.take()), child.wait());
    group.0 = None;
    match ended {
        Err(error) => Sent::Unknown(Error::transient("TOOL_FAILED", error.to_string())),
        Ok((_, output, ..)) if output.len() > MAX_VALUE_BYTES => too_large(),
        Ok((_, output, _, status)) if status.success() => Sent::Done(secrets.output(&output)),
        Ok((_, _, complaints, status)) => {
            let complaints = secrets.hide(&String::from_utf8_lossy(&complaints));
            let last = secrets.quote(complaints.trim().lines().last().unwrap_or_default().as_bytes());
            failed(status.code(), format!("ended with {status}: {last}"))
        }
    }
}

impl Tools {
    pub(super) async fn execute(
        &self,
        run: &[String],
        env: &[String],
        arguments: &Value,
        key: Option<&str>,
    ) -> Result<Sent, Error> {
        // The whole line, since a listed interpreter would otherwise run anything.
        let line = run.join(" ");
        if !self.settings.allowed_commands.contains(&line) {
            return Err(not_configured(format!("`{line}` is not in `allowed_commands` of quorate.toml")));
        }
        let secrets = &mut Secrets::default();
        let mut command = self.child(run, env, secrets)?;
        command.envs(key.map(|key| ("IDEMPOTENCY_KEY", key)));
        let child = start(command).map_err(|error| not_configured(format!("`{line}` cannot be started: {error}")))?;
        let failed = |status, how| match (status, format!("the command {how}")) {
            (Some(REFUSED), message) => Error::fatal("TOOL_REFUSED", message).into(),
            (Some(TRY_AGAIN), message) => Error::transient("TOOL_UNAVAILABLE", message).into(),
            (_, message) => Sent::Unknown(Error::transient("TOOL_FAILED", message)),
        };
        Ok(exchange(child, arguments, secrets, failed).await)
    }
}
