//! The command line, and which code each command goes to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::{Failure, Result};
use crate::settings::{self, Settings};
use crate::{fleet, help, knowledge, local, output, promote};

/// A durable engine for multi-agent workflows.
///
/// Exit status: 0 for `success` and `partial`, 1 for any other outcome, 2 for bad usage or an invalid file.
#[derive(Parser)]
#[command(name = "quorate", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON value a line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Run a contract in this process, with no server
    Run(local::run::Arguments),
    /// Report every fault in contracts
    Validate(local::check::Validate),
    /// Print a contract as a Mermaid flowchart
    Graph(local::check::Graph),
    /// Run the cases that are kept beside contracts
    Test(local::test::Arguments),
    /// Score a contract's cases with real models, or compare two versions or two models
    Eval(local::eval::Arguments),
    /// Run a contract many times with made-up answers, under simulated faults
    Simulate(local::simulate::Arguments),
    /// Score variants of prompts against a contract's cases, and print the best as a diff
    Tune(local::tune::Arguments),
    /// Print a contract that repeats the plan or the tool calls of a successful run
    Promote(promote::Arguments),
    /// Start a folder with a working contract, an input, stubs and cases
    Init(local::init::Arguments),
    /// Print the JSON Schema of a contract, for editors
    Schema,
    /// Print a script that completes commands in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Print a page of the manual
    #[command(hide = true)]
    Reference { page: Page },
    /// Start a local broker and all services, and deploy contracts as they are saved
    Dev(fleet::dev::Arguments),
    /// Run a service of a fleet
    Serve(fleet::serve::Arguments),
    /// Put contracts into the registry
    Deploy(fleet::registry::Deploy),
    /// List what is deployed
    Workflows,
    /// Start a run, or one for each record of a file
    Trigger(fleet::trigger::Arguments),
    /// Talk to a deployed workflow that has a `conversation`
    Chat(fleet::chat::Arguments),
    /// Print outcomes as they come
    Watch(fleet::watch::Arguments),
    /// Look at runs, cancel them, or run them again
    #[command(subcommand)]
    Runs(fleet::runs::Command),
    /// Look at dead letters, replay them, or drop them
    #[command(subcommand)]
    Dlq(fleet::dlq::Command),
    /// List and decide what waits for a person's approval
    #[command(subcommand)]
    Approvals(fleet::waits::Approvals),
    /// List and answer the questions that runs have put to people
    #[command(subcommand)]
    Questions(fleet::waits::Questions),
    /// List and resolve the writes whose result is unknown
    #[command(subcommand)]
    Effects(fleet::waits::Effects),
    /// Sum the tokens, calls and cost of models
    Usage(fleet::usage::Arguments),
    /// Show what a workflow's scorers, its users and its reviewers have made of its results
    Scores(fleet::scores::Arguments),
    /// List or change the caps on what tenants and workflows spend
    Caps {
        #[command(subcommand)]
        command: Option<fleet::caps::Command>,
    },
    /// Keep collections of documents, and search them
    Knowledge(knowledge::Arguments),
    /// Make, list and revoke keys to the HTTP API
    #[command(subcommand)]
    Keys(fleet::keys::Command),
    /// Check the servers, the streams, the clock, the models and the secrets, and say how to mend each fault
    Doctor,
    /// List or change the settings that the fleet stores
    Settings {
        #[command(subcommand)]
        command: Option<fleet::shared::Command>,
    },
    /// Copy all that a fleet stores into a new folder, while it runs
    Backup {
        /// It must not exist yet
        folder: PathBuf,
    },
    /// Put a backup onto empty servers. The fleet is then paused
    Restore(fleet::backup::Restore),
    /// Move the fleet's history to another database
    #[command(subcommand)]
    Ledger(fleet::ledger::Command),
    /// Change how the broker keeps the fleet's streams
    #[command(subcommand)]
    Streams(fleet::streams::Command),
    /// Erase agents' memory, or a conversation
    #[command(subcommand)]
    Memory(fleet::waits::Memory),
    /// Remove what runs have read and written from all that the fleet stores
    Erase(fleet::erase::Arguments),
    /// List who has deployed, cancelled, replayed, erased or changed something, newest first
    Actions(fleet::actions::Arguments),
    /// Hold a workflow's steps. Triggers are still accepted
    Pause(fleet::registry::Chosen),
    /// Let a paused workflow go on
    Resume(fleet::registry::Chosen),
    /// Point new runs at an earlier version
    Rollback(fleet::registry::Rollback),
    /// Compare a canary with the current version, or make it current
    #[command(subcommand)]
    Canary(fleet::canary::Command),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Page {
    Commands,
    Settings,
    Openapi,
}

impl Command {
    /// What it is doing, if that can take long and it counts nothing that a bar could show.
    fn long_work(&self) -> Option<&'static str> {
        match self {
            Self::Backup { .. } => Some("backing up"),
            Self::Restore(_) => Some("restoring"),
            Self::Ledger(_) => Some("moving the history"),
            Self::Streams(_) => Some("rebuilding the streams"),
            Self::Erase(_) => Some("looking through the fleet's stores"),
            Self::Doctor => Some("checking"),
            _ => None,
        }
    }

    /// Whether it works on servers that the HTTP API does not stand for.
    fn needs_servers(&self) -> bool {
        use Command::*;
        matches!(self, Dev(_) | Serve(_) | Chat(_) | Doctor | Backup { .. } | Restore(_) | Ledger(_) | Streams(_))
    }
}

/// What every command is given.
pub struct Context {
    pub settings: Settings,
    pub json: bool,
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut settings::on_every_command(Arguments::command()), "quorate", &mut script);
    output::print(String::from_utf8_lossy(&script));
    Ok(ExitCode::SUCCESS)
}

fn reference(page: Page) -> Result<ExitCode> {
    let program = settings::on_every_command(Arguments::command());
    let text = match page {
        Page::Commands => help::commands_page(program),
        Page::Settings => help::settings_page(program),
        Page::Openapi => format!("{:#}", quorate_gateway::openapi()),
    };
    output::print(text.trim_end());
    Ok(ExitCode::SUCCESS)
}

pub async fn execute(functions: BTreeMap<String, quorate_agents::NativeFunction>) -> Result<ExitCode> {
    let Arguments { command, json, mut settings } = settings::parse()?;
    if settings.has_url_flag && command.needs_servers() {
        return Err(Failure::Invalid("this command works on the broker itself, and takes no --url".to_owned()));
    }
    settings.tools.native_functions = functions;
    let is_service = matches!(command, Command::Serve(_) | Command::Dev(_));
    output::start_logging(
        settings.log.unwrap_or(if is_service { tracing::Level::INFO } else { tracing::Level::WARN }),
        settings.log_format,
    );
    quorate_agents::install_tls();
    let context = &Context { settings, json };
    let _spinner = command.long_work().map(output::Spinner::start);
    match command {
        Command::Reference { page } => reference(page),
        Command::Run(arguments) => local::run::run(context, arguments).await,
        Command::Validate(arguments) => local::check::validate(context, arguments),
        Command::Graph(arguments) => local::check::graph(context, arguments),
        Command::Test(arguments) => local::test::test(context, arguments).await,
        Command::Eval(arguments) => local::eval::eval(context, arguments).await,
        Command::Simulate(arguments) => local::simulate::simulate(context, arguments),
        Command::Tune(arguments) => local::tune::tune(context, arguments).await,
        Command::Promote(arguments) => promote::promote(context, arguments).await,
        Command::Init(arguments) => local::init::init(arguments),
        Command::Schema => local::check::schema(),
        Command::Completions { shell } => completions(shell),
        Command::Knowledge(arguments) => knowledge::execute(context, arguments).await,
        Command::Keys(command) => fleet::keys::execute(context, command).await,
        Command::Usage(arguments) => fleet::usage::usage(context, arguments).await,
        Command::Scores(arguments) => fleet::scores::show(context, arguments).await,
        Command::Caps { command } => fleet::caps::execute(context, command).await,
        Command::Doctor => fleet::doctor::doctor(context).await,
        Command::Settings { command } => fleet::shared::execute(context, command).await,
        Command::Backup { folder } => fleet::backup::back_up(context, &folder).await,
        Command::Restore(arguments) => fleet::backup::restore(context, arguments).await,
        Command::Ledger(command) => fleet::ledger::execute(context, command).await,
        Command::Streams(command) => fleet::streams::execute(context, command).await,
        Command::Dev(arguments) => fleet::dev::dev(context, arguments).await,
        Command::Serve(arguments) => fleet::serve::serve(context, arguments).await,
        Command::Deploy(arguments) => fleet::registry::deploy(context, arguments).await,
        Command::Workflows => fleet::registry::list(context).await,
        Command::Trigger(arguments) => fleet::trigger::trigger(context, arguments).await,
        Command::Chat(arguments) => fleet::chat::chat(context, arguments).await,
        Command::Watch(arguments) => fleet::watch::watch(context, arguments).await,
        Command::Runs(command) => fleet::runs::execute(context, command).await,
        Command::Dlq(command) => fleet::dlq::execute(context, command).await,
        Command::Approvals(command) => fleet::waits::approvals(context, command).await,
        Command::Questions(command) => fleet::waits::questions(context, command).await,
        Command::Effects(command) => fleet::waits::effects(context, command).await,
        Command::Memory(command) => fleet::waits::memory(context, command).await,
        Command::Erase(arguments) => fleet::erase::erase(context, arguments).await,
        Command::Actions(arguments) => fleet::actions::list(context, arguments).await,
        Command::Pause(chosen) => fleet::registry::set_paused(context, chosen, true).await,
        Command::Resume(chosen) => fleet::registry::set_paused(context, chosen, false).await,
        Command::Canary(command) => fleet::canary::execute(context, command).await,
        Command::Rollback(arguments) => fleet::registry::roll_back(context, arguments).await,
    }
}
