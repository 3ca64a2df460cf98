//! What `--help` shows: commands by their jobs, and for each command its examples and the settings that it uses.
//!
//! Every command still takes every setting, so that one script can pass the same flags to all.

mod commands;

use std::fmt::Write;

use clap::{Arg, Command};

use self::commands::{Entry, GROUPS};
use crate::settings::is_setting;

const TEMPLATE: &str = "{about-with-newline}\n{usage-heading} {usage}\n{before-help}Options:\n{options}{after-help}";
const LAST_WORDS: &str = "`quorate COMMAND --help` shows a command's examples and settings.";

fn entries() -> impl Iterator<Item = &'static Entry> {
    GROUPS.iter().flat_map(|(_, entries)| *entries)
}

fn by_job(program: &Command) -> String {
    let width = entries().map(|entry| entry.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for (title, entries) in GROUPS {
        let _ = write!(text, "\n{title}:\n");
        for Entry { name, .. } in *entries {
            let about = program.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string);
            let _ = writeln!(text, "  {name:width$}  {}", about.unwrap_or_default());
        }
    }
    text.trim_end().to_owned()
}

/// `words` are those that lead to the command.
fn explain(mut command: Command, words: &str, entry: &Entry, settings: &[Arg]) -> Command {
    let own =
        |example: &&&str| example.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let examples: String = entry.examples.iter().filter(own).map(|example| format!("\n  quorate {example}")).collect();
    command = command.after_help(format!("Examples:{examples}"));
    for setting in settings {
        command = command.arg(setting.clone().hide(!entry.uses(setting.get_id().as_str())));
    }
    command.mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        explain(inner, &words, entry, settings)
    })
}

pub fn explained(program: Command) -> Command {
    let settings: Vec<Arg> = program.get_arguments().filter(|argument| is_setting(argument)).cloned().collect();
    let commands = by_job(&program);
    let program = program.help_template(TEMPLATE).before_help(commands).after_help(LAST_WORDS);
    let program = program.mut_args(|argument| if is_setting(&argument) { argument.hide(true) } else { argument });
    program.mut_subcommands(|command| match entries().find(|entry| entry.name == command.get_name()) {
        Some(entry) => explain(command, entry.name, entry, &settings),
        None => command,
    })
}

fn cell(text: impl ToString) -> String {
    text.to_string().replace('|', "\\|").replace('\n', " ")
}

fn meaning(argument: &Arg) -> String {
    let mut sentences = Vec::from_iter(argument.get_help().map(cell));
    let is_switch = !argument.get_action().takes_values();
    let choices: Vec<String> = argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
    if !is_switch && !choices.is_empty() && argument.get_value_names().is_none_or(|names| names[0] != "BOOL") {
        sentences.push(format!("One of {}", choices.join(", ")));
    }
    if let Some(usual) = argument.get_default_values().first().filter(|_| !is_switch) {
        sentences.push(format!("By default, `{}`", usual.display()));
    }
    sentences.iter().map(|sentence| format!("{}.", sentence.trim_end_matches('.'))).collect::<Vec<_>>().join(" ")
}

fn write_command(page: &mut String, command: &Command, words: &str) {
    let depth = "#".repeat(2 + words.split(' ').count());
    let _ = write!(page, "\n{depth} {words}\n\n{}.\n", command.get_about().map(cell).unwrap_or_default());
    if command.has_subcommands() {
        for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
            write_command(page, inner, &format!("{words} {}", inner.get_name()));
        }
        return;
    }
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: Vec<&str> = examples.lines().skip(1).map(str::trim).collect();
    let _ = write!(page, "\n```sh\n{}\n```\n", examples.join("\n"));
    let is_own = |it: &&Arg| !is_setting(it) && !it.is_hide_set() && !["help", "json"].contains(&it.get_id().as_str());
    let rows: String =
        command.get_arguments().filter(is_own).map(|it| format!("| `{}` | {} |\n", cell(it), meaning(it))).collect();
    if !rows.is_empty() {
        let _ = write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
}

/// The manual's page of commands.
pub fn commands_page(program: Command) -> String {
    let mut program = explained(program);
    program.build();
    let mut page = "# Commands\n\n`just reference` writes this page from the program. Every command also takes `--json`, which prints \
        one JSON value a line, and the [settings](settings.md).\n"
        .to_owned();
    for (title, entries) in GROUPS {
        let _ = write!(page, "\n## {title}\n");
        for Entry { name, .. } in *entries {
            program.find_subcommand(name).into_iter().for_each(|command| write_command(&mut page, command, name));
        }
    }
    page
}

/// The manual's page of settings.
pub fn settings_page(mut program: Command) -> String {
    program.build();
    let mut page = "# Settings\n\n`just reference` writes this page from the program. A setting comes from its flag, or else from its \
        variable, or else from its key in `quorate.toml`. [Operations](../operations.md) explains those that a fleet stores.\n\n\
        | Key | Flag | Variable | Meaning |\n|---|---|---|---|\n"
        .to_owned();
    for setting in program.get_arguments().filter(|argument| is_setting(argument)) {
        let id = setting.get_id().as_str();
        let key = if id == "config" { String::new() } else { format!("`{id}`") };
        let _ =
            writeln!(page, "| {key} | `{}` | `QUORATE_{}` | {} |", cell(setting), id.to_uppercase(), meaning(setting));
    }
    page
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::settings::on_every_command;

    fn program() -> Command {
        explained(on_every_command(crate::Arguments::command()))
    }

    #[test]
    fn every_command_has_its_job_and_an_example_that_parses() {
        let program = program();
        let mut faults = Vec::new();
        for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
            let has_example =
                |it: &Command| it.get_after_help().is_some_and(|help| help.to_string().contains("quorate"));
            let lacking = command.get_subcommands().chain([command]).filter(|it| !has_example(it));
            faults.extend(lacking.map(|it| format!("{} {} has no example", command.get_name(), it.get_name())));
        }
        for example in entries().flat_map(|entry| entry.examples) {
            let words = ["quorate"].into_iter().chain(example.split(' ').take_while(|word| *word != ">"));
            faults.extend(program.clone().try_get_matches_from(words).err().map(|error| format!("{example}: {error}")));
        }
        assert_eq!(faults, [""; 0]);
    }

    #[test]
    fn a_command_shows_only_the_settings_that_it_uses() {
        let help_of = |name: &str| program().try_get_matches_from(["quorate", name, "--help"]).unwrap_err().to_string();
        let shown = |name| ["--nats-url", "--model ", "--redis-url"].map(|flag| help_of(name).contains(flag));
        assert_eq!(shown("validate"), [false, false, false]);
        assert_eq!(shown("run"), [false, true, false]);
        assert_eq!(shown("trigger"), [true, false, false]);
        assert_eq!(shown("serve"), [true, true, true]);
    }
}
