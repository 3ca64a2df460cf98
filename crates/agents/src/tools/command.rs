//! Tools that are local programs: JSON on standard input, and JSON on standard output.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use quorate_wire::{Code, Error, MAX_VALUE_BYTES};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::process::{self, Group};
use super::redact::Redactor;
use super::secrets::Recipient;
use super::{CallContext, Sent, Tools, done, not_configured, not_text, too_large};

/// The statuses of sysexits.h by which a program says that it did nothing.
const REFUSED: i32 = 65;
const TRY_AGAIN: i32 = 75;

async fn read(pipe: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// Runs a program with its arguments, to its end. `failed` is given its exit status and its last complaint. An error
/// means that it could not be started.
pub(super) async fn exchange(
    mut command: Command,
    arguments: &Value,
    redactor: &Arc<Redactor>,
    failed: impl Fn(Option<i32>, String) -> Sent,
) -> io::Result<Sent> {
    command.stderr(Stdio::piped());
    let (mut group, mut stdin, stdout) = Group::start(command)?;
    let stderr = group.take_stderr().expect("it was piped");
    let writing = async move {
        // A program need not read its input.
        let _ = stdin.write_all(format!("{arguments}\n").as_bytes()).await;
        Ok(())
    };
    let ((), output, complaints, status) = match tokio::try_join!(writing, read(stdout), read(stderr), group.wait()) {
        Ok(ended) => ended,
        Err(error) => return Ok(Sent::Unknown(Error::transient(Code::ToolFailed, error.to_string()))),
    };
    if output.len() > MAX_VALUE_BYTES {
        return Ok(too_large());
    }
    if !status.success() {
        let complaint = redactor.quote_last_line(&String::from_utf8_lossy(&complaints));
        return Ok(failed(status.code(), format!("ended with {status}: {complaint}")));
    }
    let Some(text) = quorate_plan::decode_text(&output) else { return Ok(not_text()) };
    let sent = done(&text, redactor).await;
    // Of a call in doubt nothing may live on, or it could make the write after a person has looked.
    if matches!(sent, Sent::Done(_)) {
        group.release();
    }
    Ok(sent)
}

fn failure(status: Option<i32>, how: String) -> Sent {
    let message = format!("the command {how}");
    match status {
        Some(REFUSED) => Error::fatal(Code::ToolRefused, message).into(),
        Some(TRY_AGAIN) => Error::transient(Code::ToolUnavailable, message).into(),
        _ => Sent::Unknown(Error::transient(Code::ToolFailed, message)),
    }
}

pub(super) struct CommandCall {
    line: String,
    command: Command,
    redactor: Arc<Redactor>,
}

impl CommandCall {
    pub async fn send(mut self, arguments: &Value, context: &CallContext) -> Result<Sent, Error> {
        self.command.env("CORRELATION_ID", context.plain_correlation_id()).env("TRACEPARENT", &context.traceparent);
        if let Some(key) = &context.key {
            self.command.env("IDEMPOTENCY_KEY", key);
        }
        let sent = exchange(self.command, arguments, &self.redactor, failure).await;
        sent.map_err(|error| not_configured(format!("`{}` cannot be started: {error}", self.line)))
    }
}

impl Tools {
    pub(super) fn prepare_command(&self, run: &[String], env: &[String]) -> Result<CommandCall, Error> {
        // The whole line, since a listed interpreter would otherwise run anything.
        let line = run.join(" ");
        if !self.settings.allowed_commands.contains(&line) {
            return Err(not_configured(format!("`{line}` is not in `allowed_commands` of quorate.toml")));
        }
        let secrets = self.environment.grant(env, Recipient::Program)?;
        let mut command = process::command(run)?;
        command.envs(secrets.values);
        Ok(CommandCall { line, command, redactor: secrets.redactor })
    }
}
