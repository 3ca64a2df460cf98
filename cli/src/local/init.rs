//! `quorate init`. Its templates are the examples, so the tests run them.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use include_dir::{Dir, DirEntry, include_dir};

use crate::failure::{Failure, Result};
use crate::output::note;

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const SCHEMA_FILE: &str = "contract.schema.json";
/// With it, an editor completes and checks the contract's keys.
const SCHEMA_LINE: &str = "# yaml-language-server: $schema=contract.schema.json\n";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to write into. It is made if it is not there
    dir: PathBuf,
    /// The pattern to start from
    #[arg(long, default_value = "sequential", value_parser = templates())]
    template: String,
}

fn templates() -> Vec<String> {
    EXAMPLES.dirs().map(|example| example.path().display().to_string()).filter(|name| !name.starts_with('.')).collect()
}

/// With where each goes. What trying an example has left in its folder is no part of it.
fn files_in(folder: &'static Dir, target: &Path) -> Vec<(PathBuf, &'static [u8])> {
    let mut files = Vec::new();
    for entry in folder.entries() {
        let name = entry.path().file_name().unwrap_or_default();
        match entry {
            DirEntry::File(file) => files.push((target.join(name), file.contents())),
            DirEntry::Dir(_) if name.to_string_lossy().starts_with(['.', '_']) => {}
            DirEntry::Dir(inner) => files.extend(files_in(inner, &target.join(name))),
        }
    }
    files
}

fn names_a_workflow(contents: &[u8]) -> bool {
    contents.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"workflow_id:"))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|it| it.is_alphanumeric() || "-_./".contains(it));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn init(Arguments { dir, template }: Arguments) -> Result<ExitCode> {
    let example = EXAMPLES.get_dir(&template).expect("the parser knows the templates");
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (path, contents) in files_in(example, &dir) {
        let is_contract = path.extension().is_some_and(|it| it == "yaml") && names_a_workflow(contents);
        let first_line = if is_contract && path.parent() == Some(&dir) { SCHEMA_LINE } else { "" };
        files.push((path, [first_line.as_bytes(), contents].concat()));
    }
    // Another template in the same folder may have written it.
    if !dir.join(SCHEMA_FILE).exists() {
        files.push((dir.join(SCHEMA_FILE), format!("{:#}\n", quorate_formats::contract_schema()).into_bytes()));
    }
    let functions = if example.contains(format!("{template}/steps.py")) { " --functions steps.py" } else { "" };
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Failure::of_file(taken, "it exists already, so nothing was written"));
    }
    for (path, contents) in files {
        let folder = path.parent().unwrap_or(&dir);
        std::fs::create_dir_all(folder).map_err(|error| Failure::of_file(folder, error))?;
        std::fs::File::create_new(&path)
            .and_then(|mut file| file.write_all(&contents))
            .map_err(|error| Failure::of_file(&path, error))?;
    }
    let folder = shell_word(&dir.display().to_string());
    note(format_args!(
        "Next, type:\n  cd {folder}\n  quorate run . --input input.json --stubs stubs.yaml{functions}\n  \
        quorate test .{functions}\n  quorate dev . --stubs stubs.yaml{functions}"
    ));
    Ok(ExitCode::SUCCESS)
}
