//! `quorate knowledge add`. Documents are sent in groups, so one that is interrupted keeps what it had done.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use quorate_agents::Model;
use quorate_data::has_known_format;
use quorate_formats::Project;
use quorate_knowledge::{Filter, NewDocument, NewPassage, Request, Tags, Vector};
use quorate_plan::digest;
use serde_json::json;

use super::Library;
use super::sources::{Reader, source_of};
use crate::failure::{Failure, Result, exit_status};
use crate::output::{counted, note, print, progress_bar, say};
use crate::{Context, folders};

const OVERLAP: u32 = 40;
/// Of the text in one group. Embedding costs money, so less of that is ever at stake.
const GROUP_BYTES: usize = 4 << 20;
const EMBEDDED_GROUP_BYTES: usize = 512 << 10;
const TEXTS_IN_A_CALL: usize = 32;
const CALLS_AT_ONCE: usize = 4;
const TRIES: u32 = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The collection's name
    name: String,
    /// Documents, files of records with a `text`, and folders or quoted patterns of such
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// A name from quorate.toml. With it, a new collection is searched by meaning too
    #[arg(long, value_name = "NAME")]
    embedding_model: Option<String>,
    /// The most characters in a passage
    #[arg(long, value_name = "COUNT", default_value_t = 2000, value_parser = crate::inputs::chunk_size())]
    chunk_size: u32,
    /// An ArcFlow workflow. Its vector memory of this name gives the embedding model and the size of passages
    #[arg(long = "for", value_name = "PATH", conflicts_with_all = ["embedding_model", "chunk_size"])]
    pub workflow: Option<PathBuf>,
    /// Something that searches can filter these documents by. It may be given several times
    #[arg(long, value_name = "TAG=VALUE", value_parser = super::tag)]
    tag: Vec<(String, String)>,
}

pub async fn embed(model: &Model, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
    let mut tries = 1;
    loop {
        match model.embed_all(texts).await {
            Err((error, wait_ms)) if error.recoverable && tries < TRIES => {
                tokio::time::sleep(Duration::from_millis(wait_ms.unwrap_or(250 << tries))).await
            }
            Err((error, _)) if error.recoverable => return Err(Failure::Failed(crate::output::describe(&error))),
            embedded => return embedded.map_err(|(error, _)| error.into()),
        }
        tries += 1;
    }
}

#[derive(Default, serde::Serialize)]
struct Tally {
    added: usize,
    replaced: usize,
    unchanged: usize,
    removed: usize,
    unreadable: usize,
    embedded_passages: usize,
}

struct Adding<'a> {
    library: &'a Library,
    collection: &'a str,
    model: Option<&'a Model>,
    /// The digests of the documents that the collection had, and that have not been met yet.
    unmet: HashMap<String, String>,
    group: Vec<NewDocument>,
    group_bytes: usize,
    tally: Tally,
}

impl Adding<'_> {
    async fn add(&mut self, document: NewDocument) -> Result<()> {
        match self.unmet.remove(&document.source) {
            Some(digest) if digest == document.digest => {
                self.tally.unchanged += 1;
                return Ok(());
            }
            Some(_) => self.tally.replaced += 1,
            None => self.tally.added += 1,
        }
        self.group_bytes += document.passages.iter().map(|passage| passage.text.len()).sum::<usize>();
        self.group.push(document);
        if self.group_bytes > if self.model.is_some() { EMBEDDED_GROUP_BYTES } else { GROUP_BYTES } {
            self.send_group().await?;
        }
        Ok(())
    }

    /// Each text once, and only if the collection does not have it.
    async fn embed_group(&mut self, model: &Model) -> Result<()> {
        let mut passages: Vec<&mut NewPassage> = self.group.iter_mut().flat_map(|it| &mut it.passages).collect();
        let digests = passages.iter().map(|passage| digest(&passage.text)).collect();
        let mut known: HashSet<String> =
            self.library.ask(Request::Embedded { collection: self.collection.to_owned(), digests }).await?;
        passages.retain(|passage| known.insert(digest(&passage.text)));
        let texts: Vec<&str> = passages.iter().map(|passage| &*passage.text).collect();
        let calls = futures::stream::iter(texts.chunks(TEXTS_IN_A_CALL)).map(|texts| embed(model, texts));
        let at_once =
            model.settings.max_concurrency.map_or(CALLS_AT_ONCE, |most| CALLS_AT_ONCE.min(most.get() as usize));
        let vectors: Vec<Vec<f32>> = calls.buffered(at_once).try_concat().await?;
        self.tally.embedded_passages += vectors.len();
        for (passage, vector) in passages.into_iter().zip(vectors) {
            passage.vector = Some(Vector::new(vector));
        }
        Ok(())
    }

    async fn send_group(&mut self) -> Result<()> {
        if self.group.is_empty() {
            return Ok(());
        }
        if let Some(model) = self.model {
            self.embed_group(model).await?;
        }
        self.group_bytes = 0;
        let request = Request::Put {
            collection: self.collection.to_owned(),
            embedding_model: self.model.map(|model| model.settings.model.clone()),
            documents: std::mem::take(&mut self.group),
        };
        self.library.ask(request).await
    }

    /// The records that these files no longer have.
    async fn remove_leftovers(&mut self, files: &HashSet<String>) -> Result<()> {
        let is_of_file = |source: &String| source.match_indices('#').any(|(end, _)| files.contains(&source[..end]));
        let sources: Vec<String> = self.unmet.keys().filter(|source| is_of_file(source)).cloned().collect();
        self.tally.removed = sources.len();
        if sources.is_empty() {
            return Ok(());
        }
        self.library.ask(Request::Remove { collection: self.collection.to_owned(), sources: Some(sources) }).await
    }
}

/// Before anything is paid for.
async fn model_for<'a>(library: &'a Library, arguments: &Arguments) -> Result<Option<&'a Model>> {
    let named = arguments.embedding_model.as_ref().map(|name| library.models.named(name, "--embedding-model"));
    match (library.embedding_model(&arguments.name).await?, named.transpose()?) {
        (None, named) => Ok(named),
        (Some(own), None) => Ok(own.map(|own| library.models.for_collection(&own)).transpose()?),
        (Some(own), Some(named)) if own.as_ref() == Some(&named.settings.model) => Ok(Some(named)),
        (Some(own), Some(named)) => Err(Failure::Invalid(format!(
            "EMBEDDING_MODEL_MISMATCH: the collection's embedding model is {}, and not {}; to change that, remove the \
            collection and add it anew",
            own.as_deref().unwrap_or("none"),
            named.settings.model
        ))),
    }
}

fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if folders::stands_for_several(path) {
            let is_readable = |name: &str| has_known_format(name) && !quorate_data::is_image(name);
            files.extend(folders::list(path, is_readable)?.into_iter().map(|file| file.path));
        } else {
            path.metadata().map_err(|error| Failure::of_file(path, error))?;
            files.push(path.clone());
        }
    }
    let mut seen = HashSet::new();
    files.retain(|path| seen.insert(source_of(path)));
    Ok(files)
}

pub async fn add(
    context: &Context,
    library: &Library,
    mut arguments: Arguments,
    project: &Project,
) -> Result<ExitCode> {
    let mut chunks = (arguments.chunk_size, OVERLAP);
    if let Some(path) = &arguments.workflow {
        let unknown = || Failure::of_file(path, "no agent has a vector memory whose `namespace` is that name");
        let wanted = project.collections.get(&arguments.name).ok_or_else(unknown)?;
        arguments.embedding_model.clone_from(&wanted.embedding_model);
        chunks = wanted.chunks;
    }
    let tags: Tags = arguments.tag.iter().cloned().collect();
    if !quorate_plan::is_name(&arguments.name) || tags.contains_key(Filter::SOURCE) {
        let message = "a collection's name has only letters, digits, `-` and `_`, and no tag is called `source`";
        return Err(Failure::Invalid(message.to_owned()));
    }
    arguments.name = library.collection(&arguments.name);
    let files = files_in(&arguments.paths)?;
    let known: Vec<quorate_knowledge::Listed> =
        library.ask(Request::Documents { collection: arguments.name.clone() }).await?;
    let mut adding = Adding {
        library,
        collection: &arguments.name,
        model: model_for(library, &arguments).await?,
        unmet: known.into_iter().map(|document| (document.source, document.digest)).collect(),
        group: Vec::new(),
        group_bytes: 0,
        tally: Tally::default(),
    };
    let reader = Reader { chunks, tags: &tags };
    let mut read = HashSet::new();
    let bar = progress_bar(files.len(), "adding");
    for path in bar.wrap_iter(files.iter()) {
        match reader.read(path) {
            Ok(documents) => {
                for document in documents {
                    adding.add(document).await?;
                }
                read.insert(source_of(path));
            }
            Err(failure) => {
                adding.tally.unreadable += 1;
                bar.suspend(|| note(format_args!("error: {failure}")));
            }
        }
    }
    adding.send_group().await?;
    adding.remove_leftovers(&read).await?;
    bar.finish_and_clear();

    let tally = adding.tally;
    if context.json {
        print(json!(tally));
    } else {
        let Tally { added, replaced, unchanged, removed, unreadable, embedded_passages } = tally;
        let embedded = counted(embedded_passages, "passage");
        say(format_args!(
            "{added} added, {replaced} replaced, {unchanged} unchanged, {removed} removed, {unreadable} unreadable; {embedded} embedded"
        ));
    }
    Ok(exit_status(tally.unreadable == 0))
}
