//! Reads a database's URL, as Druid's `connectURI` has it or as psql takes it.

use std::path::PathBuf;

use url::form_urlencoded;

use crate::error::Cause;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Postgres,
    Mysql,
}

/// What `sslmode` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Security {
    Disable,
    Prefer,
    Require,
    Verify,
}

pub(super) struct Address {
    pub kind: Kind,
    /// The URL for the driver, without the options below.
    pub url: String,
    /// What messages call it. It has no password.
    pub label: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub security: Security,
    /// The certificates to trust in place of the system's.
    pub authority: Option<PathBuf>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Address, Cause> {
        let (scheme, rest) = text.trim().trim_start_matches("jdbc:").split_once("://").unwrap_or_default();
        let (kind, scheme) = match scheme {
            "postgresql" | "postgres" => (Kind::Postgres, "postgresql"),
            "mysql" | "mariadb" => (Kind::Mysql, "mysql"),
            _ => return Err("expected postgresql://USER@HOST/DATABASE or mysql://USER@HOST/DATABASE".into()),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, place) = location.rsplit_once('@').unwrap_or(("", location));
        // Read as they stand, parts of such a password would show in messages.
        let is_cut = query.split(['&', '=']).step_by(2).any(|name| name.contains('@'))
            || credentials.is_empty() && query.contains('@') && !place.contains('/');
        if is_cut || credentials.contains(['@', '/', '#']) {
            return Err(
                "percent-encode each @, /, ? and # of the password, or set PGPASSWORD or MYSQL_PWD".into()
            );
        }
        let mut address = Address {
            kind,
            url: format!("{scheme}://{location}"),
            label: format!("{scheme}://{place}"),
            user: None,
            password: None,
            security: Security::Prefer,
            authority: None,
        };
        let mut separator = '?';
        let mut names_roots = false;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            // A URL is not a form, so a plus is a plus.
            let option = option.replace('+', "%2B");
            let (name, value) = form_urlencoded::parse(option.as_bytes()).next().unwrap_or_default();
            match &*name {
                "user" => address.user = Some(value.into()),
                "password" => address.password = Some(value.into()),
                "sslrootcert" => {
                    names_roots = true;
                    address.authority = (value != "system").then(|| (*value).into());
                }
                "sslmode" => address.security = security(&value)?,
                _ => address.url.extend([std::mem::replace(&mut separator, '&').to_string(), option]),
            }
        }
        if names_roots && address.security != Security::Disable {
            address.security = Security::Verify;
        }
        Ok(address)
    }
}

fn security(mode: &str) -> Result<Security, Cause> {
    match mode {
        "disable" => Ok(Security::Disable),
        "allow" | "prefer" => Ok(Security::Prefer),
        "require" => Ok(Security::Require),
        "verify-ca" | "verify-full" => Ok(Security::Verify),
        _ => Err("sslmode is one of disable, prefer, require and verify-full".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_druids_uri_and_never_shows_a_password() {
        let address =
            Address::parse("jdbc:postgresql://db:5432/druid?user=u&password=a+b%26&sslmode=require&port=1")
                .unwrap();
        assert_eq!(
            (&*address.url, &*address.label),
            ("postgresql://db:5432/druid?port=1", "postgresql://db:5432/druid")
        );
        assert_eq!((address.password.as_deref(), address.security), (Some("a+b&"), Security::Require));
        assert_eq!(Address::parse("mariadb://u:secret@db/druid").unwrap().label, "mysql://db/druid");
        for password in ["se@cret", "se/cret", "se?cret", "se#cret", "s?e=cret"] {
            let refusal = Address::parse(&format!("mysql://u:{password}@db/druid")).err().unwrap();
            assert!(refusal.starts_with("percent-encode"), "{password}");
        }
    }

    #[test]
    fn naming_roots_asks_for_verification() {
        for roots in ["system", "/etc/ca.pem"] {
            let address = Address::parse(&format!("postgresql://db/druid?sslrootcert={roots}")).unwrap();
            assert_eq!(address.security, Security::Verify, "{roots}");
        }
    }
}
