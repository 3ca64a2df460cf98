//! Asking at the terminal. Where there is none, nobody can be asked, and what waits for a person ends at once.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Lines, Write};

use futures::StreamExt;
use indicatif::ProgressBar;
use quorate_flow::forms::{fill, read_typed};
use quorate_plan::Action;
use quorate_runtime::{Result, Runtime, ShownWait};
use quorate_wire::{Data, Decided, Form, Response, Wait, WaitId, WaitKind};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::doubts::{Doubt, Finding, Findings};
use crate::fleet::waits::in_words;
use crate::output::note;

/// Whoever answers what a command's runs wait for.
#[derive(Clone)]
pub struct Attendant {
    pub user: Option<String>,
    /// The bar to hide while asking. Without one, nobody is asked.
    pub bar: Option<ProgressBar>,
    pub findings: Findings,
}

pub async fn attend(runtime: &Runtime, mut attendant: Attendant) -> Result<AbortOnDropHandle<()>> {
    let mut opened = runtime.bus.broker.subscribe(&runtime.bus.subjects.of("state.wait.*.*.*")).await?;
    let runtime = runtime.clone();
    if !std::io::stderr().is_terminal() {
        attendant.bar = None;
    }
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(signal) = opened.next().await {
            let Some(id) = WaitId::parse(&String::from_utf8_lossy(&signal.message.body)) else { continue };
            if id == WaitId::of_callback(&id.run, &id.step) {
                note(format_args!("waiting for a reply to {id}"));
            }
            for kind in [WaitKind::Approval, WaitKind::Question, WaitKind::Reconciliation] {
                if let Err(error) = attendant.answer(&runtime, kind, &id).await {
                    tracing::debug!("{id} needs no answer: {error}");
                }
            }
        }
    })))
}

fn unanswered(decision: Decided) -> Response {
    Response {
        decision: decision.into(),
        by: "quorate".to_owned(),
        reason: "there is no terminal to ask at".to_owned(),
        ..Response::default()
    }
}

impl Attendant {
    async fn answer(&self, runtime: &Runtime, kind: WaitKind, id: &WaitId) -> Result<()> {
        let Ok(wait) = runtime.waits.find_open(kind, id).await? else { return Ok(()) };
        let shown = in_words(&serde_json::json!(ShownWait::of(id, &wait)));
        let response = match kind {
            WaitKind::Approval => self.approve(runtime, &wait, shown).await?,
            WaitKind::Question => self.answer_question(&wait, shown).await,
            _ => self.settle(Doubt::of(runtime, &wait).await?, &wait, shown).await,
        };
        // Whoever runs a contract on their own machine could as well edit its approvers.
        runtime.waits.settle(id, wait, response).await.map(drop)
    }

    async fn approve(&self, runtime: &Runtime, wait: &Wait, shown: String) -> Result<Response> {
        let plan = runtime.registry.plan_of(&wait.token.run).await?;
        let (step, _) = quorate_flow::step_at(&plan, &wait.token)?;
        let question = if wait.is_hold() { "Try again?" } else { "Approve?" };
        let form = wait.form.clone();
        Ok(match self.at_terminal(shown, move |terminal| terminal.decide(question, form.as_deref())).await {
            Some((decision, data)) => Response { data, ..self.response(decision, "at the terminal") },
            // A rejection would count as a person's answer, and the run would go on with it.
            None if matches!(step.action, Action::Confirm { .. }) || step.gates().any(|gate| gate.skips_on_reject) => {
                unanswered(Decided::Expired)
            }
            None => unanswered(Decided::No),
        })
    }

    async fn answer_question(&self, wait: &Wait, shown: String) -> Response {
        let form = wait.form.clone().unwrap_or_default();
        let shown = if wait.terms.is_for_caller() { wait.reason.clone() } else { shown };
        match self.at_terminal(shown, move |terminal| terminal.fill("Your answer:", &form)).await {
            Some(data) => Response { data: Some(data), ..self.response(Decided::Yes, "at the terminal") },
            None => unanswered(Decided::Expired),
        }
    }

    async fn settle(&self, doubt: Doubt, wait: &Wait, shown: String) -> Response {
        let id = doubt.id.clone();
        if let Some(finding) = self.findings.take(&doubt) {
            let checked = match &finding {
                Finding::Done(reply) => doubt.check_reply(reply.value()),
                Finding::NotDone => Ok(()),
            };
            match checked {
                Ok(()) => return self.response_of(finding, "on the command line"),
                Err(fault) => note(format_args!("error: --done {id} needs the tool's reply in --output: {fault}")),
            }
        }
        if let Some(finding) = self.at_terminal(shown, move |terminal| terminal.ask_about(&doubt)).await {
            return self.response_of(finding, "at the terminal");
        }
        note(format_args!(
            "a write is in doubt: {}\n  Look whether it was made, and repeat the command with --done {id} or with \
             --not-done {id}",
            wait.subject.value()
        ));
        unanswered(Decided::Expired)
    }

    fn response(&self, decision: Decided, reason: &str) -> Response {
        let by = self.user.clone().unwrap_or_else(|| "the terminal".to_owned());
        Response { decision: decision.into(), by, reason: reason.to_owned(), ..Response::default() }
    }

    fn response_of(&self, finding: Finding, reason: &str) -> Response {
        match finding {
            Finding::Done(reply) => Response { data: Some(reply), ..self.response(Decided::Yes, reason) },
            Finding::NotDone => self.response(Decided::No, reason),
        }
    }

    /// `None` if there is no terminal, or it was closed.
    async fn at_terminal<T: Send + 'static>(
        &self,
        shown: String,
        ask: impl FnOnce(&mut Terminal) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let bar = self.bar.clone()?;
        let asking = move || {
            let mut terminal = Terminal::open()?;
            note(shown);
            ask(&mut terminal)
        };
        tokio::task::spawn_blocking(move || bar.suspend(asking)).await.ok()?
    }
}

struct Terminal(Lines<BufReader<File>>);

impl Terminal {
    /// Standard input may have held the run's input, so the terminal itself is read.
    fn open() -> Option<Self> {
        Some(Self(BufReader::new(File::open("/dev/tty").ok()?).lines()))
    }

    fn ask(&mut self, question: &str) -> Option<String> {
        write!(std::io::stderr(), "{question} ").ok()?;
        self.0.next()?.ok()
    }

    fn confirm(&mut self, question: &str) -> Option<bool> {
        Some(self.decide(question, None)?.0 == Decided::Yes)
    }

    /// With a form, `e` says yes with a value.
    fn decide(&mut self, question: &str, form: Option<&Form>) -> Option<(Decided, Option<Data>)> {
        let choices = if form.is_some() { "[y/n, or e to enter a value]" } else { "[y/n]" };
        loop {
            match (&*self.ask(&format!("{question} {choices}"))?.trim().to_lowercase(), form) {
                ("y" | "yes", _) => return Some((Decided::Yes, None)),
                ("n" | "no", _) => return Some((Decided::No, None)),
                ("e", Some(form)) => return Some((Decided::Yes, Some(self.fill("The value, as JSON:", form)?))),
                _ => {}
            }
        }
    }

    /// Asks until what is typed fits.
    fn fill(&mut self, question: &str, form: &Form) -> Option<Data> {
        loop {
            let line = self.ask(question)?;
            let parsed = quorate_plan::parse_json(&line).ok().filter(|_| !form.is_required);
            let data = Data::new(parsed.unwrap_or_else(|| read_typed(form, &line)));
            match fill(form, Some(&data)) {
                Ok(_) => return Some(data),
                Err(refusal) => note(refusal.message),
            }
        }
    }

    fn ask_about(&mut self, doubt: &Doubt) -> Option<Finding> {
        if !self.confirm("The result of this write is unknown. Was it made?")? {
            return Some(Finding::NotDone);
        }
        let mut reply = Value::Null;
        while let Err(fault) = doubt.check_reply(&reply) {
            note(format_args!("The run needs a reply that fits its schema: {fault}"));
            let line = self.ask("The tool's reply, as JSON:")?;
            reply = quorate_plan::parse_json(&line).unwrap_or(Value::String(line));
        }
        Some(Finding::Done(Data::new(reply)))
    }
}
