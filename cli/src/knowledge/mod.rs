//! `quorate knowledge`. With `--local`, this process is its own ledger, so the same requests serve both.

mod adding;
mod sources;

use std::process::ExitCode;
use std::sync::Arc;

use axum::http::Method;
use quorate_agents::Models;
use quorate_bus::{Bus, Embedded};
use quorate_formats::{Project, Severity};
use quorate_knowledge::{Collection, Filter, Found, Listed, Request, Search, Vector};
use quorate_ledger::{Database, Librarian};
use quorate_runtime::Runtime;
use quorate_wire::Code;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::Context;
use crate::failure::{Failure, Result};
use crate::fleet::client::{Client, Refusable};
use crate::local::engine::{broker_options, runtime_over};
use crate::output::{counted, note, print, say};
use crate::settings::Settings;

const FILE: &str = "knowledge.sqlite";
const LOCK_FILE: &str = "knowledge.lock";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Use the collections in the data folder, as `quorate run` does, and not the fleet's
    #[arg(long, global = true)]
    local: bool,
    /// Use this tenant's own collection of the name, which its runs search in place of the shared one
    #[arg(long, global = true, value_parser = crate::fleet::choosing::tenant, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add documents to a collection, and replace those that have changed
    Add(adding::Arguments),
    /// Print the passages that fit a question best
    Search(SearchArguments),
    /// List the collections, or the documents of one
    List {
        /// The collection's name
        name: Option<String>,
    },
    /// Remove documents, or else the whole collection
    Remove {
        /// The collection's name
        name: String,
        /// Sources, or folders of them
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        sources: Vec<String>,
    },
}

#[derive(clap::Args)]
struct SearchArguments {
    /// The collection's name
    name: String,
    /// The words to search for
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// How many passages to print
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Only documents with this tag, or below this `source`. It may be given several times
    #[arg(long, value_name = "TAG=VALUE", value_parser = tag)]
    filter: Vec<(String, String)>,
    /// By default both, if the collection has an embedding model
    #[arg(long)]
    by: Option<By>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    Words,
    Meaning,
}

fn tag(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as TAG=VALUE")
}

/// Answers for the collections in the data folder, until the handle is dropped.
pub async fn serve_local(settings: &Settings, bus: &Bus) -> Result<AbortOnDropHandle<()>> {
    std::fs::create_dir_all(&settings.data_dir).map_err(|error| Failure::of_file(&settings.data_dir, error))?;
    let url = crate::fleet::ledger::sqlite_url(&settings.data_dir.join(FILE));
    // SQLite has no lock for migrations, and two commands may find the folder empty at once.
    let lock_file = settings.data_dir.join(LOCK_FILE);
    let lock = std::fs::File::create(&lock_file).and_then(|file| file.lock().map(|()| file));
    let _lock = lock.map_err(|error| Failure::of_file(&lock_file, error))?;
    let database = Database::open(&url, "local").await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(Librarian::listen(bus.clone(), Arc::new(database)).await?)))
}

enum Keeper {
    Fleet(Client),
    ThisProcess { runtime: Runtime, _librarian: AbortOnDropHandle<()> },
}

struct Library {
    keeper: Keeper,
    models: Models,
    tenant: Option<String>,
}

impl Library {
    async fn open(settings: &Settings, project: &Project, is_local: bool, tenant: Option<String>) -> Result<Self> {
        let models = settings.embedded_worker(Default::default(), project)?.models;
        let keeper = if is_local {
            let runtime = runtime_over(Embedded::open(broker_options())?);
            Keeper::ThisProcess { _librarian: serve_local(settings, &runtime.bus).await?, runtime }
        } else {
            Keeper::Fleet(Client::connect(settings).await?)
        };
        Ok(Self { keeper, models, tenant })
    }

    async fn answer<T: DeserializeOwned>(&self, request: &Request) -> Refusable<T> {
        let client = match &self.keeper {
            Keeper::ThisProcess { runtime, .. } => return Ok(runtime.knowledge.ask(request).await?),
            Keeper::Fleet(client) => client,
        };
        let body = serde_json::to_vec(request).expect("a request has only text keys");
        let unreadable = |error| Failure::Failed(format!("the fleet's answer cannot be read: {error}"));
        Ok(match client.call(Method::POST, "/cli/knowledge").body(body).answer().await? {
            Ok(answer) => Ok(serde_json::from_value(answer).map_err(unreadable)?),
            Err(refusal) => Err(refusal),
        })
    }

    fn collection(&self, name: &str) -> String {
        match &self.tenant {
            Some(tenant) => quorate_knowledge::collection_of_tenant(name, tenant),
            None => name.to_owned(),
        }
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.answer(&request).await??)
    }

    /// `None` if there is no such collection.
    async fn embedding_model(&self, collection: &str) -> Result<Option<Option<String>>> {
        match self.answer(&Request::EmbeddingModel { collection: collection.to_owned() }).await? {
            Err(refusal) if refusal.is(Code::UnknownCollection) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    async fn documents(&self, collection: &str) -> Result<Vec<Listed>> {
        self.ask::<Option<String>>(Request::EmbeddingModel { collection: collection.to_owned() }).await?;
        self.ask(Request::Documents { collection: collection.to_owned() }).await
    }
}

pub async fn execute(context: &Context, Arguments { command, local, tenant }: Arguments) -> Result<ExitCode> {
    let project = match &command {
        Command::Add(adding::Arguments { workflow: Some(path), .. }) => {
            crate::files::workflow(path.as_path(), Severity::Error)?.project
        }
        _ => Project::default(),
    };
    let library = &Library::open(&context.settings, &project, local, tenant).await?;
    match command {
        Command::Add(arguments) => return adding::add(context, library, arguments, &project).await,
        Command::Search(arguments) => search(context, library, arguments).await?,
        Command::List { name: None } => list_collections(context, library).await?,
        Command::List { name: Some(name) } => list_documents(context, library, &library.collection(&name)).await?,
        Command::Remove { name, sources } => remove(context, library, library.collection(&name), &sources).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn search(context: &Context, library: &Library, arguments: SearchArguments) -> Result<()> {
    let SearchArguments { name, query, limit, filter: tags, by } = arguments;
    let collection = library.collection(&name);
    let model: Option<String> = library.ask(Request::EmbeddingModel { collection: collection.clone() }).await?;
    if model.is_none() && by == Some(By::Meaning) {
        return Err(Failure::Invalid("the collection has no embedding model, so it is searched by words".to_owned()));
    }
    let mut meaning = None;
    if let Some(model) = model.filter(|_| by != Some(By::Words) && !query.trim().is_empty()) {
        let vector = adding::embed(library.models.for_collection(&model)?, &[&query]).await?.remove(0);
        meaning = Some((model, Vector::new(vector)));
    }
    let mut filter = Filter::default();
    for (name, value) in tags {
        let spelt = sources::source_of(value.as_ref());
        let is_path = name == Filter::SOURCE && !spelt.is_empty();
        filter.0.entry(name).or_default().push(if is_path { spelt } else { value });
    }
    let search = Search {
        words: (by != Some(By::Meaning)).then_some(query),
        meaning,
        weight_of_meaning: None,
        filter,
        limit: limit.into(),
    };
    let passages: Vec<Found> = library.ask(Request::Search { collection, search }).await?;
    if passages.is_empty() {
        note("no passage fits");
    }
    for found in passages {
        let place = found.page.map_or(format!("passage {}", found.place), |page| format!("page {page}"));
        match context.json {
            true => print(json!(found)),
            false => say(format_args!("{}, {place} ({:.3})\n{}\n", found.source, found.score, found.text)),
        }
    }
    Ok(())
}

async fn list_collections(context: &Context, library: &Library) -> Result<()> {
    let mut collections: Vec<Collection> = library.ask(Request::Collections).await?;
    let suffix = library.collection("");
    collections.retain(|collection| collection.name.ends_with(&suffix));
    if collections.is_empty() {
        note("there is no collection");
    }
    for collection in collections {
        let documents = counted(collection.documents as usize, "document");
        let passages = counted(collection.passages as usize, "passage");
        let model = collection.embedding_model.as_deref().unwrap_or("no embedding model");
        match context.json {
            true => print(json!(collection)),
            false => say(format_args!("{}: {documents}, {passages}, {model}", collection.name)),
        }
    }
    Ok(())
}

async fn list_documents(context: &Context, library: &Library, collection: &str) -> Result<()> {
    for Listed { source, passages, tags, .. } in library.documents(collection).await? {
        let shown: String = tags.iter().map(|(name, value)| format!(", {name}={value}")).collect();
        match context.json {
            true => print(json!({"source": source, "passages": passages, "tags": tags})),
            false => say(format_args!("{source}: {}{shown}", counted(passages as usize, "passage"))),
        }
    }
    Ok(())
}

async fn remove(context: &Context, library: &Library, collection: String, paths: &[String]) -> Result<()> {
    let mut sources: Vec<String> = library.documents(&collection).await?.into_iter().map(|it| it.source).collect();
    let paths: Vec<String> = paths.iter().map(|path| sources::source_of(path.as_ref())).collect();
    if let Some(path) = paths.iter().find(|path| !sources.iter().any(|source| sources::lies_in(source, path))) {
        return Err(Failure::Invalid(format!("the collection has no document {path}, so nothing was removed")));
    }
    sources.retain(|source| paths.is_empty() || paths.iter().any(|path| sources::lies_in(source, path)));
    let count = sources.len();
    library.ask::<()>(Request::Remove { collection, sources: (!paths.is_empty()).then_some(sources) }).await?;
    match context.json {
        true => print(json!({"removed": count})),
        false => say(format_args!("{} removed", counted(count, "document"))),
    }
    Ok(())
}
