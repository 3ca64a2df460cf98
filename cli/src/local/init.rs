//! `quorate init`. Its templates are the examples, so the tests run them.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use include_dir::{Dir, include_dir};

use crate::failure::{Failure, Result};
use crate::output::note;

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

#[derive(clap::Args)]
pub struct Arguments {
    dir: PathBuf,
    /// The pattern to start from
    #[arg(long, default_value = "sequential", value_parser = templates())]
    template: String,
}

fn templates() -> Vec<String> {
    EXAMPLES.dirs().map(|example| example.path().display().to_string()).filter(|name| !name.starts_with('.')).collect()
}

pub fn init(Arguments { dir, template }: Arguments) -> Result<ExitCode> {
    let example = EXAMPLES.get_dir(&template).expect("the parser knows the templates");
    let files = example.files().map(|file| (dir.join(file.path().file_name().unwrap_or_default()), file.contents()));
    let files: Vec<_> = files.collect();
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Failure::of_file(taken, "it exists already, so nothing was written"));
    }
    std::fs::create_dir_all(&dir).map_err(|error| Failure::of_file(&dir, error))?;
    for (path, contents) in files {
        std::fs::File::create_new(&path)
            .and_then(|mut file| file.write_all(contents))
            .map_err(|error| Failure::of_file(&path, error))?;
    }
    note(format_args!(
        "In {}, try:\n  quorate run . --input input.json --stubs stubs.yaml\n  quorate test .",
        dir.display()
    ));
    Ok(ExitCode::SUCCESS)
}
