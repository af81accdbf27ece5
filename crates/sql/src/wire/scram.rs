//! Passwords: their stored form, and the SCRAM exchange that proves one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dolmen_raft::Keys;
use dolmen_store::Reader;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password};
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::startup::Authentication;
use sha2::{Digest, Sha256};

use super::socket::{Socket, violation};
use crate::error::Result;

/// Returns what checks a password, in the form that PostgreSQL stores.
pub fn scram_verifier(password: &str) -> String {
    let salt = rand::random::<[u8; 16]>().to_vec();
    let salted =
        gen_salted_password(password, &salt, SCRAM_ITERATIONS).expect("the count is the library's own");
    let ScramSecret::Verifier { salt, stored_key, server_key, .. } =
        ScramSecret::verifier_from_salted_password(salt, salted, SCRAM_ITERATIONS)
    else {
        unreachable!("a verifier was asked for");
    };
    let [salt, stored_key, server_key] = [salt, stored_key, server_key].map(|bytes| STANDARD.encode(bytes));
    format!("{SCRAM_SHA_256_METHOD}${SCRAM_ITERATIONS}:{salt}${stored_key}:{server_key}")
}

pub fn is_scram_verifier(text: &str) -> bool {
    secret_of(text).is_some()
}

fn secret_of(verifier: &str) -> Option<ScramSecret> {
    let [SCRAM_SHA_256_METHOD, iterations, salt, stored_key, server_key] =
        verifier.split(['$', ':']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let [salt, stored_key, server_key] =
        [salt, stored_key, server_key].map(|text| STANDARD.decode(text).ok());
    Some(ScramSecret::Verifier {
        salt: salt?,
        iterations: iterations.parse().ok()?,
        stored_key: stored_key?,
        server_key: server_key?,
    })
}

pub(super) async fn authenticate(
    keys: Option<&Keys>,
    socket: &mut Socket,
    reader: &Reader,
    user: &str,
) -> Result<()> {
    // An unknown user goes through the same steps, with a salt that stays the same, and fails at the end.
    let unknown = || {
        let salt = Sha256::digest(format!(
            "{user}{}",
            reader.users().map(|it| it.scram_verifier.as_str()).collect::<String>()
        ));
        ScramSecret::verifier_from_salted_password(
            salt[..16].to_vec(),
            rand::random::<[u8; 32]>().to_vec(),
            SCRAM_ITERATIONS,
        )
    };
    let secret = reader.user(user).and_then(|it| secret_of(&it.scram_verifier)).unwrap_or_else(unknown);
    let mut scram = ScramServerAuth::new();
    // Channel binding is not defined for every kind of certificate, and is then not offered.
    keys.inspect(|keys| _ = scram.configure_certificate(&keys.certificate));
    let methods = scram
        .supports_channel_binding()
        .then_some(SCRAM_SHA_256_PLUS_METHOD)
        .into_iter()
        .chain([SCRAM_SHA_256_METHOD]);
    socket.send(Authentication::SASL(methods.map(Into::into).collect()));
    let failed = |_| error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");

    let Frontend::PasswordMessageFamily(first) = socket.receive().await? else {
        return Err(violation("expected a SASL response"));
    };
    let first = first.into_sasl_initial_response().map_err(violation)?.data.unwrap_or_default();
    let (challenge, waiting) =
        scram.on_client_first_message_with_secret(&first, secret).map_err(violation)?;
    socket.send(Authentication::SASLContinue(challenge.into()));

    let Frontend::PasswordMessageFamily(last) = socket.receive().await? else {
        return Err(violation("expected a SASL response"));
    };
    let signature = waiting
        .on_client_final_message(&last.into_sasl_response().map_err(violation)?.data)
        .map_err(failed)?;
    socket.send(Authentication::SASLFinal(signature.into()));
    socket.send(Authentication::Ok);
    Ok(())
}
