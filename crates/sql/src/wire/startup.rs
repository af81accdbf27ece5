//! A connection up to its first query: TLS, cancel requests, admission and settings.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use dolmen_raft::{Keys, Tls};
use dolmen_store::{Consistency, Store};
use pgwire::messages::startup::{BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup};
use pgwire::messages::{PgWireFrontendMessage as Frontend, SslNegotiationMetaMessage as Negotiation};
use tokio::net::TcpStream;

use super::Server;
use super::conversation::Conversation;
use super::scram::authenticate;
use super::socket::{Socket, violation};
use crate::catalog::DATABASE;
use crate::error::Result;
use crate::session::{Settings, Shared};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn serve(server: Arc<Server>, stream: TcpStream) {
    _ = stream.set_nodelay(true);
    _ = socket2::SockRef::from(&stream)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE));
    let mut socket = Socket::new(stream);
    if let Err(error) = converse(&server, &mut socket).await {
        if let Some(cause @ dolmen_store::Error::Storage(_)) = &error.cause {
            _ = server.host.storage_error.set(cause.to_string());
        }
        socket.report("FATAL", &error);
        _ = tokio::time::timeout(FAREWELL_TIMEOUT, socket.flush()).await;
    }
}

async fn converse(server: &Server, socket: &mut Socket) -> Result<()> {
    let room = server.room.try_acquire();
    let admitting = async {
        let keys = server.tls.as_ref().map(Tls::current);
        let Some(startup) = negotiate(server, keys.as_deref(), socket).await? else { return Ok(None) };
        if room.is_err() {
            fail!(TOO_MANY_CONNECTIONS, "sorry, too many clients already");
        }
        admit(server, keys.as_deref(), socket, startup).await.map(Some)
    };
    let admitted =
        server.host.stopping.run_until_cancelled(tokio::time::timeout(STARTUP_TIMEOUT, admitting)).await;
    let admitted = admitted
        .and_then(Result::ok)
        .unwrap_or_else(|| fail!(CONNECTION_FAILURE, "the connection was not set up in time"));
    let Some(shared) = admitted? else { return Ok(()) };
    let key = (shared.process_id, rand::random());
    socket.send(BackendKeyData::new(key.0, SecretKey::I32(key.1)));
    server.sessions.lock().insert(key, shared.clone());
    let ended = Conversation::new(socket, shared, &server.host.stopping).run().await;
    server.sessions.lock().remove(&key);
    ended
}

/// Returns the startup message, unless the connection was only made to cancel a statement.
async fn negotiate(server: &Server, keys: Option<&Keys>, socket: &mut Socket) -> Result<Option<Startup>> {
    let mut is_encrypted = false;
    loop {
        match (socket.receive().await?, keys) {
            (Frontend::SslNegotiation(Negotiation::PostgresSsl(_)), Some(keys)) => {
                if !socket.input.is_empty() || std::mem::replace(&mut is_encrypted, true) {
                    return Err(violation("received unencrypted data after SSL request"));
                }
                socket.output.put_u8(b'S');
                socket.flush().await?;
                let plain = std::mem::replace(&mut socket.stream, Box::new(tokio::io::empty()));
                socket.stream = Box::new(keys.plain.accept(plain).await?);
            }
            (Frontend::SslNegotiation(Negotiation::None), _) => socket.context.awaiting_frontend_ssl = false,
            (Frontend::SslNegotiation(_), _) => socket.output.put_u8(b'N'),
            (Frontend::CancelRequest(request), _) => {
                let key = (request.pid, request.secret_key.as_i32().unwrap_or_default());
                server.sessions.lock().get(&key).inspect(|session| session.cancel());
                return Ok(None);
            }
            (Frontend::Startup(_), Some(_)) if !is_encrypted => fail!(
                INVALID_AUTHORIZATION_SPECIFICATION,
                "this node requires TLS; connect with sslmode=require or stricter"
            ),
            (Frontend::Startup(startup), _) => return Ok(Some(startup)),
            _ => return Err(violation("expected a startup message")),
        }
    }
}

async fn admit(
    server: &Server,
    keys: Option<&Keys>,
    socket: &mut Socket,
    startup: Startup,
) -> Result<Arc<Shared>> {
    let mut parameters = startup.parameters;
    let options: Vec<String> =
        parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name).collect();
    if startup.protocol_number_minor > 0 || !options.is_empty() {
        socket.send(NegotiateProtocolVersion::new(3 << 16, options));
    }
    let store: &Store = server.host.store.get().ok_or_else(|| {
        error!(
            CONNECTION_FAILURE,
            "this node belongs to no cluster: it is new, or has been removed; see `dolmen cluster status`"
        )
    })?;
    store.read(Consistency::Linearizable).await?;
    if !store.is_founded() {
        fail!(CONNECTION_FAILURE, "the cluster serves nothing until `dolmen cluster init` has finished");
    }
    let reader = store.peek();
    let user = parameters.remove("user").unwrap_or_default();
    (socket.context.awaiting_frontend_startup, socket.context.authentication_in_progress) = (false, true);
    authenticate(keys, socket, &reader, &user).await?;
    let user = reader.user(&user).expect("nobody knows the password of an unknown user").clone();
    socket.context.authentication_in_progress = false;

    let database = parameters.remove("database").unwrap_or_else(|| user.name.clone());
    if database != DATABASE {
        return Err(error!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist")
            .with_hint("The one database is druid."));
    }
    // Druid would create its tables, find them empty, and unload every segment.
    if dolmen_druid::tables::awaits_import(&reader) {
        fail!(CONNECTION_FAILURE, "the cluster is waiting for its import; run `dolmen import SOURCE`");
    }
    let options = parameters.remove("options").unwrap_or_default().replace("\\ ", "\0");
    let options = options
        .split_whitespace()
        .filter_map(|word| word.trim_start_matches("-c").trim_start_matches("--").split_once('='));
    let mut settings = Settings::default();
    for (name, value) in
        options.map(|(name, value)| (name.replace('-', "_"), value.replace('\0', " "))).chain(parameters)
    {
        settings = settings.with(&name, Some(&value), &settings)?;
    }
    Ok(Arc::new(Shared::new(store.clone(), user, rand::random_range(1..i32::MAX), settings)))
}
