//! A live PostgreSQL.

use std::pin::pin;

use dolmen_model::layout::SqlType;
use futures::TryStreamExt;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Security};
use super::{CONNECT_TIMEOUT, Database, Declared, Fields, explain, tls};
use crate::columns;
use crate::error::Cause;
use crate::names::Qualified;

/// With row security off, a policy that would hide rows is an error.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off; \
                     SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; \
                     SET LOCAL bytea_output = hex; SET LOCAL standard_conforming_strings = on";

pub(super) struct Postgres(Client);

fn literal(table: &Qualified) -> String {
    format!("'{}'", Postgres::name(table).replace('\'', "''"))
}

impl Database for Postgres {
    // `information_schema` would hide the tables that the user may not read.
    const TABLES: &str = "SELECT n.nspname, c.relname, c.reltuples::bigint \
                          FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
                          WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' \
                          AND n.nspname <> 'information_schema' ORDER BY 1, 2";

    async fn connect(address: &Address) -> Result<Postgres, Cause> {
        let mut config: Config = address.url.parse().map_err(explain)?;
        let from = |variable, is_absent: bool| std::env::var(variable).ok().filter(|_| is_absent);
        if let Some(user) = address.user.clone().or(from("PGUSER", config.get_user().is_none())) {
            config.user(user);
        }
        if let Some(password) =
            address.password.clone().or(from("PGPASSWORD", config.get_password().is_none()))
        {
            config.password(password);
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.ssl_mode(match address.security {
            Security::Disable => SslMode::Disable,
            Security::Prefer => SslMode::Prefer,
            Security::Require | Security::Verify => SslMode::Require,
        });
        let (client, connection) =
            config.connect(MakeRustlsConnect::new(tls::config(address)?)).await.map_err(explain)?;
        tokio::spawn(connection);
        client.batch_execute(BEGIN).await.map_err(explain)?;
        Ok(Postgres(client))
    }

    async fn query(
        &mut self,
        sql: &str,
        mut each: impl FnMut(&Fields) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let mut messages = pin!(self.0.simple_query_raw(sql).await.map_err(explain)?);
        while let Some(message) = messages.try_next().await.map_err(explain)? {
            if let SimpleQueryMessage::Row(row) = message {
                let fields = (0..row.len()).map(|position| Ok(row.try_get(position)?.map(str::as_bytes)));
                each(&fields.collect::<Result<Vec<_>, tokio_postgres::Error>>().map_err(explain)?)?;
            }
        }
        Ok(())
    }

    fn quote(identifier: &str) -> String {
        format!("\"{}\"", identifier.replace('"', "\"\""))
    }

    async fn hold(&mut self, table: &Qualified) -> Result<Vec<Declared>, Cause> {
        let lock = format!("LOCK TABLE {} IN ACCESS SHARE MODE", Postgres::name(table));
        self.0.batch_execute(&lock).await.map_err(explain)?;
        let columns = format!(
            "SELECT a.attname, t.typname, a.atttypmod - 4 \
             FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid \
             WHERE a.attrelid = {}::regclass AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum",
            literal(table)
        );
        let declared = |[name, type_name, length]: [String; 3]| {
            let sql_type = columns::type_named(&type_name, length.parse().ok());
            Declared { name, sql_type, is_encoded: sql_type == Some(SqlType::Bytea) }
        };
        Ok(self.texts(&columns).await?.into_iter().map(declared).collect())
    }

    async fn last_serial(&mut self, table: &Qualified) -> Result<i64, Cause> {
        // This is NULL for a user who may not read the sequence. The highest id then stands for it.
        let query = format!(
            "SELECT last_value FROM pg_catalog.pg_sequences \
             WHERE quote_ident(schemaname) || '.' || quote_ident(sequencename) = pg_get_serial_sequence({}, 'id')",
            literal(table)
        );
        Ok(self.texts(&query).await?.first().and_then(|[value]| value.parse().ok()).unwrap_or(0))
    }
}
