//! What becalm finds by itself inside a Nomad task.

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::address::{Address, Place};
use super::token::read_token;
use crate::config::{Connection, Nomad};

const SOCKET: &str = "api.sock";
const IDENTITY: &str = "nomad_token";

/// Nomad keeps its end of the task's socket open until a blocking query's wait is over, even if becalm has gone. If it
/// collects the allocation meanwhile, it can't unmount the secrets folder, and never tries again. So such queries wait
/// briefly, and becalm outlasts them. That must fit in a task's usual `kill_timeout` of 5 s.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3);

static QUERIES: Mutex<SocketQueries> = Mutex::new(SocketQueries { held_until: None, is_closed: false });

struct SocketQueries {
    held_until: Option<Instant>,
    is_closed: bool,
}

pub(super) fn is_task_socket(address: &Address) -> bool {
    matches!(&address.place, Place::Unix(path) if path.ends_with(SOCKET))
}

/// A blocking query is about to go through the task's socket. Once becalm is ending, this never returns.
pub(super) async fn admit_query(wait: Duration) {
    if QUERIES.lock().is_closed {
        std::future::pending::<()>().await;
    }
    // A longer one follows an allocation that has been still, and is woken when that is stopped.
    if wait <= LONGEST_WAIT {
        let mut queries = QUERIES.lock();
        queries.held_until = queries.held_until.max(Some(Instant::now() + wait + wait / 8));
    }
}

/// Ends once Nomad holds no blocking query of this process.
pub async fn outlast_queries() {
    QUERIES.lock().is_closed = true;
    let held_until = QUERIES.lock().held_until;
    if let Some(until) = held_until {
        tokio::time::sleep_until(until).await;
    }
}

/// Fills in the Task API socket and the workload identity, where the settings name no address or no token.
pub fn connection(nomad: &Nomad) -> Connection {
    let mut connection = nomad.connection.clone();
    let Some(secrets) = &nomad.secrets_dir else { return connection };

    // With `env = true` the same identity comes in NOMAD_TOKEN as well, but only the file is renewed.
    let file = secrets.join(IDENTITY);
    let is_the_token = || connection.token.as_ref().is_none_or(|token| holds(&file, token.expose()));
    if connection.token_file.is_none() && file.is_file() && is_the_token() {
        connection.token_file = Some(file);
    }

    let socket = secrets.join(SOCKET);
    if connection.address.is_none() && socket.exists() {
        if connection.token.is_some() || connection.token_file.is_some() {
            connection.address = Some(format!("unix://{}", socket.display()));
        } else {
            tracing::info!(
                "trying Nomad's usual address, as the task's own socket needs a token; \
                 `identity {{ file = true }}` in the task gives it one"
            );
        }
    }
    connection
}

fn holds(file: &Path, token: &str) -> bool {
    read_token(file).is_ok_and(|held| held.expose() == token.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Token;

    fn found(files: &[&str], address: Option<&str>, token: Option<&str>) -> (Option<String>, bool) {
        let secrets = tempfile::tempdir().unwrap();
        files.iter().for_each(|name| std::fs::write(secrets.path().join(name), "a.b.c\n").unwrap());
        let given = Connection { address: address.map(Into::into), token: token.map(Token::new), ..Default::default() };
        let found =
            connection(&Nomad { connection: given, secrets_dir: Some(secrets.path().into()), ..Default::default() });
        let address = found.address.map(|address| address.replace(secrets.path().to_str().unwrap(), "SECRETS"));
        (address, found.token_file.is_some())
    }

    #[test]
    fn the_socket_is_used_only_with_a_token_and_no_other_address() {
        let socket = Some("unix://SECRETS/api.sock".to_owned());
        assert_eq!(found(&[SOCKET, IDENTITY], None, None), (socket.clone(), true));
        assert_eq!(found(&[SOCKET], None, Some("given")), (socket, false));
        assert_eq!(found(&[SOCKET], None, None), (None, false));
        assert_eq!(found(&[IDENTITY], None, None), (None, true));
        assert_eq!(found(&[SOCKET, IDENTITY], Some("host:1"), None), (Some("host:1".into()), true));
    }

    #[test]
    fn the_identity_file_replaces_only_its_own_copy() {
        assert!(found(&[IDENTITY], None, Some("a.b.c")).1);
        assert!(!found(&[IDENTITY], None, Some("another")).1);
    }
}
