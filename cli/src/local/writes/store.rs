//! The SQLite file that holds the kept runs, and the claims of commands that have not finished.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message as _;
use quorate_wire::{Captured, Message, RunId};
use serde_json::{Value, json};
use sqlx::sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Row, SqliteConnection};
use tokio::sync::Mutex;

use super::claims::{RecordClaim, RecordClaims};
use super::repeat::{Completion, Earlier};
use super::tree::Records;

const FORMAT: i64 = 1;
const WAIT_FOR_OTHER_WRITERS: Duration = Duration::from_secs(600);

const TABLES: &str = "
    CREATE TABLE runs (
        name TEXT PRIMARY KEY, input_name TEXT NOT NULL UNIQUE, run TEXT NOT NULL, command TEXT NOT NULL,
        progress TEXT NOT NULL, scope TEXT NOT NULL, kept_at_ms INTEGER NOT NULL, plans TEXT NOT NULL,
        messages BLOB NOT NULL);
    CREATE INDEX runs_by_age ON runs (progress, kept_at_ms);
    CREATE INDEX runs_by_scope ON runs (scope);
    CREATE TABLE plans (hash TEXT PRIMARY KEY, messages BLOB NOT NULL);
    CREATE TABLE claims (
        journal TEXT NOT NULL, scope TEXT NOT NULL, name TEXT NOT NULL, input_name TEXT NOT NULL,
        first_run TEXT NOT NULL, PRIMARY KEY (journal, name));
    CREATE TABLE child_claims (journal TEXT NOT NULL, scope TEXT NOT NULL, PRIMARY KEY (journal, scope));
    PRAGMA user_version = 1;";

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .path.display())]
pub struct StoreError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("it is damaged: {0}")]
    Damaged(#[from] prost::DecodeError),
    #[error("it is damaged: a run's progress is unknown")]
    Completion(#[from] strum::ParseError),
    #[error("it has format {0}, which a newer release wrote")]
    Newer(i64),
}

impl From<StoreError> for crate::failure::Failure {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

type Result<T> = std::result::Result<T, StoreError>;
type Queried<T> = std::result::Result<T, Cause>;

pub struct Store {
    path: PathBuf,
    connection: Mutex<SqliteConnection>,
}

fn id(value: String) -> RunId {
    RunId { value }
}

fn encode(messages: &[Message]) -> Vec<u8> {
    messages.iter().flat_map(|message| Captured::from(message.clone()).encode_length_delimited_to_vec()).collect()
}

fn decode(mut bytes: &[u8]) -> Queried<Vec<Message>> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        messages.push(Captured::decode_length_delimited(&mut bytes)?.into());
    }
    Ok(messages)
}

/// So that one statement takes them all.
fn as_json(claims: &RecordClaims) -> String {
    let rows: Vec<[&str; 3]> =
        claims.records.iter().map(|it| [&*it.name.value, &*it.input_name.value, &*it.first_run.value]).collect();
    serde_json::to_string(&rows).expect("they are text")
}

async fn insert_claims(connection: &mut SqliteConnection, journal: &str, claims: &RecordClaims) -> Queried<()> {
    sqlx::query("INSERT OR IGNORE INTO claims SELECT ?1, ?2, value ->> 0, value ->> 1, value ->> 2 FROM json_each(?3)")
        .bind(journal)
        .bind(&claims.scope)
        .bind(as_json(claims))
        .execute(&mut *connection)
        .await?;
    sqlx::query("INSERT OR IGNORE INTO child_claims SELECT ?1, value FROM json_each(?2)")
        .bind(journal)
        .bind(json!(claims.children).to_string())
        .execute(connection)
        .await?;
    Ok(())
}

async fn delete_claims(connection: &mut SqliteConnection, journal: &str) -> Queried<()> {
    for statement in ["DELETE FROM claims WHERE journal = ?", "DELETE FROM child_claims WHERE journal = ?"] {
        sqlx::query(statement).bind(journal).execute(&mut *connection).await?;
    }
    Ok(())
}

fn earlier(row: &SqliteRow) -> Queried<Earlier> {
    Ok(Earlier {
        name: id(row.try_get("name")?),
        input_name: id(row.try_get("input_name")?),
        run: id(row.try_get("run")?),
        command: row.try_get("command")?,
        progress: row.try_get::<&str, _>("progress")?.parse()?,
    })
}

fn word(progress: Completion) -> &'static str {
    progress.into()
}

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        // It holds inputs and outputs. If this fails, the file is there already, or SQLite says what is wrong.
        let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
        let options = SqliteConnectOptions::new()
            .filename(path)
            .auto_vacuum(SqliteAutoVacuum::Full)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Normal)
            .busy_timeout(WAIT_FOR_OTHER_WRITERS);
        match options.connect().await {
            Ok(connection) => Ok(Self { path: path.to_owned(), connection: connection.into() }),
            Err(error) => Err(StoreError { path: path.to_owned(), cause: error.into() }),
        }
    }

    async fn read<T>(&self, queries: impl AsyncFnOnce(&mut SqliteConnection) -> Queried<T>) -> Result<T> {
        let mut connection = self.connection.lock().await;
        queries(&mut connection).await.map_err(|cause| StoreError { path: self.path.clone(), cause })
    }

    async fn write(&self, statements: impl AsyncFnOnce(&mut SqliteConnection) -> Queried<()>) -> Result<()> {
        self.read(async |connection| {
            let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
            statements(&mut transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn has_tables(&self) -> Result<bool> {
        self.read(async |connection| match sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await? {
            0 => Ok(false),
            FORMAT => Ok(true),
            newer => Err(Cause::Newer(newer)),
        })
        .await
    }

    /// `journals` are those that the data folder holds already, by name.
    pub async fn create_tables(&self, journals: &[(String, RecordClaims)]) -> Result<()> {
        self.write(async |connection| {
            sqlx::raw_sql(TABLES).execute(&mut *connection).await?;
            for (journal, claims) in journals {
                insert_claims(connection, journal, claims).await?;
            }
            Ok(())
        })
        .await
    }

    /// Removes the finished runs that were kept before the time, unless a command claims them.
    pub async fn expire(&self, before_ms: u64) -> Result<()> {
        const RUNS: &str = "DELETE FROM runs WHERE progress = ?1 AND kept_at_ms < ?2
            AND name NOT IN (SELECT name FROM claims) AND input_name NOT IN (SELECT input_name FROM claims)
            AND scope NOT IN (SELECT scope FROM child_claims)";
        const PLANS: &str = "DELETE FROM plans WHERE hash NOT IN (SELECT value FROM runs, json_each(runs.plans))";
        self.write(async |connection| {
            let expired = sqlx::query(RUNS)
                .bind(word(Completion::Finished))
                .bind(before_ms as i64)
                .execute(&mut *connection)
                .await?;
            if expired.rows_affected() > 0 {
                sqlx::query(PLANS).execute(connection).await?;
            }
            Ok(())
        })
        .await
    }

    /// The other journals that claim any of the same.
    pub async fn rivals(&self, journal: &str, claims: &RecordClaims) -> Result<Vec<String>> {
        const RIVALS: &str = "
            SELECT journal FROM claims WHERE journal != ?1 AND (
                scope IN (SELECT value FROM json_each(?4))
                OR name IN (SELECT value ->> 0 FROM json_each(?3))
                OR input_name IN (SELECT value ->> 1 FROM json_each(?3)))
            UNION SELECT journal FROM child_claims WHERE journal != ?1 AND (
                scope = ?2 OR scope IN (SELECT value FROM json_each(?4)))";
        let query = sqlx::query_scalar(RIVALS).bind(journal).bind(&claims.scope).bind(as_json(claims));
        let query = query.bind(json!(claims.children).to_string());
        self.read(async |connection| Ok(query.fetch_all(connection).await?)).await
    }

    pub async fn claim(&self, journal: &str, claims: &RecordClaims) -> Result<()> {
        self.write(async |connection| {
            delete_claims(connection, journal).await?;
            insert_claims(connection, journal, claims).await
        })
        .await?;
        self.sync().await
    }

    pub async fn release(&self, journal: &str) -> Result<()> {
        self.write(async |connection| delete_claims(connection, journal).await).await
    }

    /// Puts what has been committed on the disk.
    pub async fn sync(&self) -> Result<()> {
        let checkpoint = sqlx::query("PRAGMA wal_checkpoint(FULL)");
        self.read(async |connection| Ok(checkpoint.execute(connection).await.map(drop)?)).await
    }

    /// `None` if the journal claims nothing.
    pub async fn claims_of(&self, journal: &str) -> Result<Option<RecordClaims>> {
        self.read(async |connection| {
            let rows: Vec<(String, String, String, String)> =
                sqlx::query_as("SELECT scope, name, input_name, first_run FROM claims WHERE journal = ?")
                    .bind(journal)
                    .fetch_all(&mut *connection)
                    .await?;
            let Some((scope, ..)) = rows.first() else { return Ok(None) };
            let mut claims = RecordClaims::none(scope.clone());
            for (_, name, input_name, first_run) in rows {
                claims.records.push(RecordClaim {
                    name: id(name),
                    input_name: id(input_name),
                    first_run: id(first_run),
                });
            }
            let children = sqlx::query_scalar("SELECT scope FROM child_claims WHERE journal = ?").bind(journal);
            claims.children = children.fetch_all(connection).await?;
            Ok(Some(claims))
        })
        .await
    }

    /// The kept runs of a journal's records, by the names of its claims. A match by key wins over one by input.
    pub async fn earlier_runs(&self, journal: &str) -> Result<HashMap<RunId, Earlier>> {
        const MATCHES: &str = "
            SELECT claims.name AS claim, runs.name AS name, runs.input_name AS input_name, run, command, progress
            FROM claims JOIN runs ON runs.name = claims.name OR runs.input_name = claims.input_name
            WHERE journal = ? ORDER BY runs.name = claims.name";
        self.read(async |connection| {
            let mut runs = HashMap::new();
            for row in sqlx::query(MATCHES).bind(journal).fetch_all(connection).await? {
                runs.insert(id(row.try_get("claim")?), earlier(&row)?);
            }
            Ok(runs)
        })
        .await
    }

    pub async fn runs_of(&self, scope: &str) -> Result<Vec<Earlier>> {
        let query =
            sqlx::query("SELECT name, input_name, run, command, progress FROM runs WHERE scope = ?").bind(scope);
        self.read(async |connection| query.fetch_all(connection).await?.iter().map(earlier).collect()).await
    }

    /// Replaces the run that has either of its names.
    pub async fn keep(&self, scope: &str, run: &Earlier, records: &Records, now_ms: u64) -> Result<()> {
        self.write(async |connection| {
            for (hash, chunks) in &records.plans {
                let insert = sqlx::query("INSERT OR IGNORE INTO plans VALUES (?, ?)").bind(hash).bind(encode(chunks));
                insert.execute(&mut *connection).await?;
            }
            sqlx::query("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")
                .bind(&run.name.value)
                .bind(&run.input_name.value)
                .bind(&run.run.value)
                .bind(&run.command)
                .bind(word(run.progress))
                .bind(scope)
                .bind(now_ms as i64)
                .bind(Value::from_iter(records.plans.keys().cloned()).to_string())
                .bind(encode(&records.messages))
                .execute(connection)
                .await?;
            Ok(())
        })
        .await
    }

    pub async fn forget_all_but_doubts(&self, scope: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM runs WHERE scope = ? AND progress != ?");
        let delete = delete.bind(scope).bind(word(Completion::InDoubt));
        self.write(async |connection| Ok(delete.execute(connection).await.map(drop)?)).await
    }

    pub async fn records(&self, run: &Earlier) -> Result<Records> {
        const PLANS: &str = "SELECT hash, plans.messages
            FROM runs, json_each(runs.plans) JOIN plans ON hash = value WHERE name = ?";
        self.read(async |connection| {
            let query = sqlx::query_scalar("SELECT messages FROM runs WHERE name = ?").bind(&run.name.value);
            let messages: Vec<u8> = query.fetch_one(&mut *connection).await?;
            let rows: Vec<(String, Vec<u8>)> =
                sqlx::query_as(PLANS).bind(&run.name.value).fetch_all(connection).await?;
            let mut plans = BTreeMap::new();
            for (hash, chunks) in rows {
                plans.insert(hash, decode(&chunks)?);
            }
            Ok(Records { messages: decode(&messages)?, plans })
        })
        .await
    }
}
