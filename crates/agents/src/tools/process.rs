//! The programs that tools start. Each leads a process group, so that it can be ended with all that it has started.

use std::io;
use std::process::{ExitStatus, Stdio};

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};
use quorate_wire::Error;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use super::not_configured;

/// A program gets nothing of the environment but the PATH, and what its caller adds.
pub(super) fn command(run: &[String]) -> Result<Command, Error> {
    let (program, words) = run.split_first().ok_or_else(|| not_configured("the command is empty"))?;
    let mut command = Command::new(program);
    command.args(words).env_clear();
    if let Some(path) = std::env::var_os("PATH") {
        command.env("PATH", path);
    }
    Ok(command)
}

/// Dropping it kills the whole group. Being a group also keeps Ctrl-C from the program while the worker drains.
pub(super) struct Group {
    leader: Box<dyn ChildWrapper>,
    watchdog: Option<Box<dyn ChildWrapper>>,
    is_released: bool,
}

/// A worker that is killed drops nothing. So the group gets a member that ends it once the worker's pipe closes.
fn start_watchdog(leader: u32) -> io::Result<Box<dyn ChildWrapper>> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read -r line; kill -s KILL 0"]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    CommandWrap::from(command).wrap(ProcessGroup::attach_to(leader)).spawn()
}

impl Group {
    /// Returns the program's standard input and output too.
    pub fn start(mut command: Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut leader = CommandWrap::from(command).wrap(ProcessGroup::leader()).spawn()?;
        let input = leader.stdin().take().expect("it was piped");
        let output = leader.stdout().take().expect("it was piped");
        // The program is running by now, so its call goes on even where there is no shell to watch it.
        let watchdog = leader.id().and_then(|id| start_watchdog(id).ok());
        Ok((Self { leader, watchdog, is_released: false }, input, output))
    }

    pub fn take_stderr(&mut self) -> Option<ChildStderr> {
        self.leader.stderr().take()
    }

    /// For the program alone. The wrapper's own `wait` would wait for the watchdog too.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.inner_mut().wait().await
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.leader.inner_mut().try_wait(), Ok(None))
    }

    /// Lets whatever the program has left running go on.
    pub fn release(mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.inner_mut().start_kill();
        }
        self.is_released = true;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.is_released {
            // It fails only if none of the group is left.
            let _ = self.leader.start_kill();
        }
    }
}
