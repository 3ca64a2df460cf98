//! A workflow file is itself a Jinja template. What it holds for each record must come through that unrendered.

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::ErrorKind;
use quorate_plan::{bounded_environment, render_bounded, with_python_methods};
use regex::{Captures, Regex};

use super::Folder;
use crate::project::files_below;
use crate::source::At;
use crate::{Fault, FaultCode, Source};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Wraps in `raw` each tag of a prompt, but for those that begin with a name which the file or its macros define.
fn protect_prompts(text: &str) -> String {
    static DEFINING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\{%-?\s*(?:for\s+([\w\s,]+?)\s+in|set\s+(\w+)|macro\s+(\w+\s*\([^)]*))"));
    static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{-?\s*(\w*).*?\}\}|\{%-?\s*(\w*).*?%\}"));
    let mut parts = Vec::<(bool, String)>::new();
    let mut indent = None;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '-']);
        let is_deeper = |indent: &usize| line.trim().is_empty() || line.len() - line.trim_start().len() > *indent;
        indent = indent.filter(is_deeper).or(content.starts_with("prompt:").then(|| line.len() - content.len()));
        match parts.last_mut().filter(|(is_prompt, _)| *is_prompt == indent.is_some()) {
            Some((_, part)) => part.push_str(line),
            None => parts.push((indent.is_some(), line.to_owned())),
        }
    }
    let defining = parts.iter().filter(|(is_prompt, _)| !is_prompt).flat_map(|(_, part)| DEFINING.captures_iter(part));
    let groups = defining.flat_map(|found| found.iter().skip(1).flatten().map(|it| it.as_str()).collect::<Vec<_>>());
    let defined: HashSet<&str> = groups
        .flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'))
        .filter(|it| !it.is_empty())
        .collect();
    let protect = |tag: &Captures| match (tag.get(1).map(|it| it.as_str()), tag.get(2).map(|it| it.as_str())) {
        (Some(name), _) if name == "load_prompt" || defined.contains(name) => tag[0].to_owned(),
        (_, Some("endmacro")) => tag[0].to_owned(),
        _ => format!("{{% raw %}}{}{{% endraw %}}", &tag[0]),
    };
    let mut is_raw = false;
    let mut tags = |part: &str| {
        let each = |tag: &Captures| {
            let word = tag.get(2).map_or("", |it| it.as_str());
            let is_kept = is_raw || word == "raw";
            is_raw = is_kept && word != "endraw";
            if is_kept { tag[0].to_owned() } else { protect(tag) }
        };
        TAG.replace_all(part, each).into_owned()
    };
    parts.iter().map(|(is_prompt, part)| if *is_prompt { tags(part) } else { part.clone() }).collect()
}

pub fn workflow(written: Source, folder: &Folder) -> Result<Source, Box<Fault>> {
    static CALLING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{-?\s*\w+\s*\(|(?m)^[ \t]*\{%"));
    if !CALLING.is_match(written.text()) {
        return Ok(written.lenient());
    }
    let mut macros = String::new();
    for path in files_below(&folder.root.join("templates"), &["j2", "jinja2"]) {
        macros += &format!("{}\n", Source::open(&path)?.text());
    }
    let mut environment = bounded_environment();
    with_python_methods(&mut environment);
    let prompts = folder.clone();
    environment.add_function("load_prompt", move |reference: String| {
        prompts.prompt(&reference).map_err(|fault| minijinja::Error::new(ErrorKind::InvalidOperation, fault))
    });
    // What the macros' files hold besides their macros is no part of the workflow.
    const START: &str = "\n# The workflow.\n";
    let text = protect_prompts(&format!("{macros}{START}{}", written.text()));
    match environment.template_from_str(&text).and_then(|template| render_bounded(&template, ().into())) {
        Ok(text) => Ok(Source::new(written.name(), text.split_once(START).unwrap_or_default().1).lenient()),
        Err(error) => Err(written
            .fault_at(&At::default(), FaultCode::InvalidTemplate, error.to_string(), "correct the file's Jinja")
            .into()),
    }
}
