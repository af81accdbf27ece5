//! A live MySQL or MariaDB.

use dolmen_model::layout::SqlType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error, Opts, OptsBuilder, SslOpts, Value};

use super::address::{Address, Security};
use super::{CONNECT_TIMEOUT, Database, Declared, Fields, explain};
use crate::RECORD_BYTES_MAX;
use crate::error::Cause;
use crate::names::Qualified;

const BEGIN: [&str; 4] = [
    "SET NAMES utf8mb4",
    "SET SESSION net_write_timeout = 3600, sql_select_limit = 18446744073709551615",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];

pub(super) struct Mysql(Conn);

/// Picks a table's rows in `information_schema`. Hex reads the same in every `sql_mode`.
fn is_about(table: &Qualified) -> String {
    format!(
        "table_schema = DATABASE() AND HEX(table_name) = '{}'",
        faster_hex::hex_string_upper(table.name.as_bytes())
    )
}

impl Database for Mysql {
    const TABLES: &str = "SELECT table_schema, table_name, table_rows FROM information_schema.tables \
                          WHERE table_schema = DATABASE() AND table_type NOT IN ('VIEW', 'SEQUENCE') ORDER BY 2";

    async fn connect(address: &Address) -> Result<Mysql, Cause> {
        #[expect(deprecated, reason = "Dolmen uses ring, which needs no more to build than a C compiler")]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let given = Opts::from_url(&address.url).map_err(explain)?;
        if given.db_name().is_none() {
            return Err("the URL names no database".into());
        }
        let user = address.user.as_deref().or(given.user());
        let password =
            address.password.as_deref().or(given.pass()).map(Into::into).or(std::env::var("MYSQL_PWD").ok());
        let plain = OptsBuilder::from_opts(given.clone()).user(user).pass(password);
        let plain = plain.prefer_socket(false).max_allowed_packet(Some(RECORD_BYTES_MAX));
        let is_lax = address.security != Security::Verify;
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(is_lax)
            .with_danger_skip_domain_validation(is_lax);
        let tls = tls.with_disable_built_in_roots(address.authority.is_some());
        let tls = tls.with_root_certs(address.authority.iter().map(|path| path.clone().into()).collect());
        let connecting = async {
            match Conn::new(plain.clone().ssl_opts((address.security != Security::Disable).then_some(tls)))
                .await
            {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if address.security == Security::Prefer =>
                {
                    Conn::new(plain).await
                }
                connected => connected,
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        let mut connection = connected.map_err(|_| "the server does not answer")?.map_err(explain)?;
        for statement in BEGIN {
            connection.query_drop(statement).await.map_err(explain)?;
        }
        Ok(Mysql(connection))
    }

    async fn query(
        &mut self,
        sql: &str,
        mut each: impl FnMut(&Fields) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let mut rows = self.0.query_iter(sql).await.map_err(explain)?;
        while let Some(row) = rows.next().await.map_err(explain)? {
            // In the text protocol, all that is not NULL is bytes.
            let field = |position| {
                if let Some(Value::Bytes(bytes)) = row.as_ref(position) { Some(&bytes[..]) } else { None }
            };
            each(&Vec::from_iter((0..row.len()).map(field)))?;
        }
        Ok(())
    }

    fn quote(identifier: &str) -> String {
        format!("`{}`", identifier.replace('`', "``"))
    }

    async fn hold(&mut self, table: &Qualified) -> Result<Vec<Declared>, Cause> {
        self.0.query_drop(format!("SELECT 1 FROM {} LIMIT 1", Mysql::name(table))).await.map_err(explain)?;
        let engines = format!("SELECT engine FROM information_schema.tables WHERE {}", is_about(table));
        if let Some([engine]) = self.texts(&engines).await?.into_iter().find(|[engine]| engine != "InnoDB") {
            return Err(format!(
                "table {table} uses {engine}, which has no snapshots; convert it to InnoDB first"
            ));
        }
        let columns = format!(
            "SELECT column_name, data_type, character_maximum_length, column_type FROM information_schema.columns \
             WHERE {} ORDER BY ordinal_position",
            is_about(table)
        );
        let declared = |[name, type_name, length, whole]: [String; 4]| {
            let sql_type = match type_name.as_str() {
                "tinyint" if whole == "tinyint(1)" => Some(SqlType::Boolean),
                "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Some(SqlType::BigInt),
                "varchar" | "char" => length.parse().ok().map(SqlType::Varchar),
                other if other.ends_with("text") => Some(SqlType::Text),
                other if other.ends_with("blob") || other.ends_with("binary") => Some(SqlType::Bytea),
                _ => None,
            };
            Declared { name, sql_type, is_encoded: false }
        };
        Ok(self.texts(&columns).await?.into_iter().map(declared).collect())
    }

    async fn last_serial(&mut self, table: &Qualified) -> Result<i64, Cause> {
        let query =
            format!("SELECT auto_increment - 1 FROM information_schema.tables WHERE {}", is_about(table));
        Ok(self.texts(&query).await?.first().and_then(|[value]| value.parse().ok()).unwrap_or(0))
    }
}
