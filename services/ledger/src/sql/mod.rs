//! Opening the database, and the little SQL that has to be put together at run time. Every statement of the ledger runs
//! on both SQLite and PostgreSQL.

mod actions;
mod copying;
mod erasing;
mod health;
mod knowledge;
mod listing;
mod packs;
mod scores;
mod tables;
mod tally;
mod timed;
mod transfer;
mod usage;

use std::path::PathBuf;

use quorate_wire::{Partition, RunId};
use sqlx::any::AnyArguments;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, SqlSafeStr};

use crate::{Error, Result};
pub(crate) use knowledge::{KeptSnapshot, Refusable};
pub use timed::TimedTables;

const MIGRATIONS: [&str; 9] = [
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
    include_str!("../../migrations/3.sql"),
    include_str!("../../migrations/4.sql"),
    include_str!("../../migrations/5.sql"),
    include_str!("../../migrations/6.sql"),
    include_str!("../../migrations/7.sql"),
    include_str!("../../migrations/8.sql"),
    include_str!("../../migrations/9.sql"),
];
/// Few sizes, so that every statement stays prepared.
const ROWS_AT_ONCE: [usize; 5] = [256, 64, 16, 4, 1];

type Statement = Query<'static, Any, AnyArguments>;

pub(crate) enum Cell {
    Text(Option<String>),
    Integer(Option<i64>),
    Bytes(Vec<u8>),
}

pub struct Database {
    pool: AnyPool,
    /// That of a SQLite database.
    file: Option<PathBuf>,
    patience: timed::Patience,
}

impl Database {
    /// Opens a `sqlite:` or `postgres:` URL, and brings its tables up to date.
    pub async fn open(url: &str, prefix: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let is_sqlite = url.starts_with("sqlite:");
        if !is_sqlite && !url.starts_with("postgres:") && !url.starts_with("postgresql:") {
            return Err(Error::Unfit("its URL must start with `sqlite:` or `postgres:`".to_owned()));
        }
        let url = &if is_sqlite && !url.contains('?') { format!("{url}?mode=rwc") } else { url.to_owned() };
        // The pool would hide why it cannot connect.
        let first = tokio::time::timeout(health::CONNECT_TIMEOUT, AnyConnection::connect(url)).await;
        match first.map_err(|_| Error::Unavailable(health::SILENT))? {
            Err(sqlx::Error::Configuration(_)) => return Err(Error::Unfit("its URL is malformed".to_owned())),
            first => first?.close().await?,
        }
        let pool = health::pool_options(is_sqlite).connect(url).await?;
        let mut file = None;
        if is_sqlite {
            // Without `temp_store`, an insert of many rows copies the pages that it changes to a file.
            let settings = "PRAGMA journal_mode = WAL; PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 8000;
                PRAGMA temp_store = MEMORY";
            sqlx::raw_sql(settings).execute(&pool).await?;
            let path: String = sqlx::query_scalar("SELECT file FROM pragma_database_list").fetch_one(&pool).await?;
            file = Some(PathBuf::from(path));
        }
        let migrations = MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
            let sql = AssertSqlSafe(in_dialect(sql, is_sqlite)).into_sql_str();
            Migration::new(version, "ledger".into(), MigrationType::Simple, sql, false)
        });
        Migrator::with_migrations(migrations.collect()).run(&pool).await.map_err(|error| match error {
            MigrateError::Execute(error) => Error::Database(error),
            MigrateError::VersionMissing(format) => {
                Error::Unfit(format!("it has format {format}, which a newer release wrote"))
            }
            other => Error::Unfit(other.to_string()),
        })?;
        let claim = sqlx::query("UPDATE progress SET prefix = $1 WHERE prefix IN ('', $1)").bind(prefix);
        if claim.execute(&pool).await?.rows_affected() == 0 {
            return Err(Error::Unfit("it belongs to a fleet with another prefix".to_owned()));
        }
        let name = sqlx::query("UPDATE progress SET database_id = $1 WHERE database_id = ''");
        name.bind(uuid::Uuid::new_v4().to_string()).execute(&pool).await?;
        Ok(Self { pool, file, patience: Default::default() })
    }

    /// A SQLite database is then whole in its one file.
    pub async fn close(self) -> Result<()> {
        if self.file.is_some() {
            sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.pool).await?;
        }
        self.pool.close().await;
        Ok(())
    }

    /// For changes to many rows. They take turns on the rows of `progress`, since two that locked rows in different
    /// orders would deadlock.
    async fn begin(&self) -> Result<sqlx::Transaction<'static, Any>> {
        let mut transaction = self.pool.begin().await?;
        if !is_sqlite(&transaction) {
            sqlx::query("SELECT 1 FROM progress ORDER BY journal FOR UPDATE").execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// The same, for rows that are all of one partition's runs.
    async fn begin_in(&self, partition: Partition) -> Result<sqlx::Transaction<'static, Any>> {
        let mut transaction = self.pool.begin().await?;
        if !is_sqlite(&transaction) {
            within(partition, "SELECT 1 FROM progress WHERE OWN_ROW FOR UPDATE").execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }
}

/// In the statement, `OWN_ROW` stands for the partition's row of `progress`, and `OWN_DIGITS` for what its ids begin with.
fn within(partition: Partition, statement: &'static str) -> Statement {
    let digits: Vec<String> = partition.digits().map(|digit| format!("'{digit}'")).collect();
    let statement = statement.replace("OWN_ROW", &format!("journal = {}", partition.index));
    sqlx::query(AssertSqlSafe(statement.replace("OWN_DIGITS", &format!("({})", digits.join(",")))))
}

fn is_sqlite(connection: &AnyConnection) -> bool {
    connection.backend_name() == "SQLite"
}

/// What this makes of a released migration must never change.
fn in_dialect(migration: &str, is_sqlite: bool) -> String {
    let in_own_words = |line: &str| match line.strip_suffix(')').and_then(|call| call.split_once('(')) {
        Some(("APPEND_ONLY", table)) => append_only(table, is_sqlite),
        Some(("UNLOCKABLE", table)) => unlockable(table, is_sqlite),
        _ => line.replace("BYTES", if is_sqlite { "BLOB" } else { "BYTEA" }),
    };
    migration.lines().map(in_own_words).collect::<Vec<_>>().join("\n")
}

fn append_only(table: &str, is_sqlite: bool) -> String {
    if is_sqlite {
        let refuse = |change| {
            format!(
                "CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} BEGIN SELECT RAISE(ABORT, 'the audit is append-only'); END;"
            )
        };
        return ["UPDATE", "DELETE"].map(refuse).concat();
    }
    format!(
        "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'the audit is append-only'; END $$;
            CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION refuse_change();"
    )
}

fn unlockable(table: &str, is_sqlite: bool) -> String {
    if is_sqlite {
        let refuse = |change| {
            format!(
                "DROP TRIGGER IF EXISTS {table}_no_{change};
                CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} WHEN NOT EXISTS (SELECT 1 FROM audit_unlocked)
                BEGIN SELECT RAISE(ABORT, 'the audit is append-only'); END;"
            )
        };
        return ["UPDATE", "DELETE"].map(refuse).concat();
    }
    // Every table's trigger calls this one function.
    "CREATE OR REPLACE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF EXISTS (SELECT 1 FROM audit_unlocked) THEN RETURN NULL; END IF; RAISE 'the audit is append-only'; END $$;"
        .to_owned()
}

/// Runs `template` for many rows at a time. Its `{}` becomes a list of groups of `width` parameters, which `bind` fills.
async fn for_rows<T>(
    connection: &mut AnyConnection,
    template: &'static str,
    width: usize,
    rows: Vec<T>,
    bind: fn(Statement, T) -> Statement,
) -> Result<()> {
    let mut rows = rows.into_iter();
    while let Some(count) = ROWS_AT_ONCE.into_iter().find(|count| *count <= rows.len()) {
        let group =
            |row: usize| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>().join(",");
        // SQLite searches a list for each numbered parameter, which is quadratic in their count.
        let groups = if is_sqlite(connection) {
            vec![&*vec!["?"; width].join(","); count].join("),(")
        } else {
            (0..count).map(group).collect::<Vec<_>>().join("),(")
        };
        let statement = sqlx::query(AssertSqlSafe(template.replace("{}", &format!("({groups})"))));
        rows.by_ref().take(count).fold(statement, bind).execute(&mut *connection).await?;
    }
    Ok(())
}

/// The same, for a list of ids.
async fn for_ids(connection: &mut AnyConnection, template: &'static str, ids: &[RunId]) -> Result<()> {
    for_rows(connection, template, 1, ids.iter().map(RunId::to_string).collect(), Statement::bind).await
}

/// The same, for rows of equal length.
async fn for_cells(connection: &mut AnyConnection, template: &'static str, rows: Vec<Vec<Cell>>) -> Result<()> {
    let width = rows.first().map_or(0, Vec::len);
    for_rows(connection, template, width, rows, |statement, row| {
        row.into_iter().fold(statement, |statement, cell| match cell {
            Cell::Text(text) => statement.bind(text),
            Cell::Integer(integer) => statement.bind(integer),
            Cell::Bytes(bytes) => statement.bind(bytes),
        })
    })
    .await
}

/// Neither database has unsigned integers.
pub(crate) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
