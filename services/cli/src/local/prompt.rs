//! Asking at the terminal. Where there is none, nobody can be asked, and what waits for a person ends at once.

use std::io::{BufRead, IsTerminal, Write};

use futures::StreamExt;
use indicatif::ProgressBar;
use quorate_runtime::{Runtime, describe_wait};
use quorate_wire::{Decided, Response, WaitId, WaitKind};
use tokio_util::task::AbortOnDropHandle;

use crate::failure::Result;
use crate::fleet::waits::in_words;
use crate::output::note;

/// `terminal` is the bar to hide while asking, and who is there.
pub async fn attend(runtime: &Runtime, terminal: Option<(ProgressBar, String)>) -> Result<AbortOnDropHandle<()>> {
    let mut opened = runtime.bus.broker.subscribe(&runtime.bus.subjects.of("state.wait.*.*.*")).await?;
    let (runtime, terminal) = (runtime.clone(), terminal.filter(|_| std::io::stderr().is_terminal()));
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(signal) = opened.next().await {
            let Some(id) = WaitId::parse(&String::from_utf8_lossy(&signal.message.body)) else { continue };
            if signal.message.subject.contains(".callback.") {
                note(format_args!("waiting for a reply to {id}"));
            }
            for kind in [WaitKind::Approval, WaitKind::Reconciliation] {
                if let Err(error) = answer(&runtime, kind, &id, terminal.clone()).await {
                    tracing::debug!("{id} needs no answer: {error}");
                }
            }
        }
    })))
}

async fn answer(
    runtime: &Runtime,
    kind: WaitKind,
    id: &WaitId,
    terminal: Option<(ProgressBar, String)>,
) -> quorate_runtime::Result<()> {
    let Ok(wait) = runtime.open_wait_of(kind, id).await? else { return Ok(()) };
    let plan = runtime.plan_of(&wait.token.run).await?;
    let is_question =
        matches!(quorate_flow::step_at(&plan, &wait.token)?.0.action, quorate_plan::Action::Question { .. });
    let (question, unanswered) = match kind {
        // A rejection would count as a person's answer, and the run would go on with it.
        WaitKind::Approval if is_question => ("Approve?", Decided::Expired),
        WaitKind::Approval => ("Approve?", Decided::No),
        _ => ("The result of this write is unknown. Was it made?", Decided::Expired),
    };
    let shown = in_words(&describe_wait(id, &wait));
    let asking = move || terminal.and_then(|(bar, user)| Some((bar.suspend(|| ask(&shown, question))?, user)));
    let response = match tokio::task::spawn_blocking(asking).await.ok().flatten() {
        Some((yes, by)) => Response {
            decision: if yes { Decided::Yes } else { Decided::No }.into(),
            by,
            reason: "at the terminal".to_owned(),
            ..Response::default()
        },
        None => Response {
            decision: unanswered.into(),
            by: "quorate".to_owned(),
            reason: "there is no terminal to ask at".to_owned(),
            ..Response::default()
        },
    };
    // Whoever runs a contract on their own machine could as well edit its approvers.
    runtime.settle_wait(id, wait, response).await.map(drop)
}

/// Standard input may have held the run's input, so the terminal itself is read.
fn ask(shown: &str, question: &str) -> Option<bool> {
    let mut lines = std::io::BufReader::new(std::fs::File::open("/dev/tty").ok()?).lines();
    note(shown);
    loop {
        write!(std::io::stderr(), "{question} [y/n] ").ok()?;
        match &*lines.next()?.ok()?.trim().to_lowercase() {
            "y" | "yes" => return Some(true),
            "n" | "no" => return Some(false),
            _ => {}
        }
    }
}
