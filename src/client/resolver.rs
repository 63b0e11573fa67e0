//! Looks a server's name up for each connection, so that a server which moves is followed.
//!
//! The system's lookup blocks its thread, for as long as a name server is silent. So it has a thread of its own and not
//! one of the runtime's few, and all connections to a name share the lookup that is under way.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::watch;
use tokio::time::timeout;

use super::error::describe_io;

/// How long a connection waits for a lookup before it tries the addresses that the name had last.
const PATIENCE: Duration = Duration::from_secs(1);

type Found = Result<Vec<SocketAddr>, String>;

/// By name. Only the settings and redirects to trusted hosts add to it.
static NAMES: LazyLock<Mutex<HashMap<String, KnownName>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct KnownName {
    under_way: Option<watch::Receiver<Option<Found>>>,
    last: Vec<SocketAddr>,
}

pub(super) struct Resolver {
    /// The host in the URL, and the host that it stands for.
    alias: (String, String),
    /// Tried first, so that silent addresses delay only the first connection.
    last_good: Mutex<Option<IpAddr>>,
}

impl Resolver {
    pub fn new(alias: (String, String)) -> Self {
        Self { alias, last_good: Mutex::default() }
    }

    pub fn prefer(&self, peer: Option<IpAddr>) {
        *self.last_good.lock() = peer;
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let host = if name.as_str() == self.alias.0 { &self.alias.1 } else { name.as_str() }.to_owned();
        let last_good = *self.last_good.lock();
        Box::pin(async move {
            let mut addresses = look_up(host, |host| Ok((host, 0).to_socket_addrs()?.collect())).await?;
            addresses.sort_by_cached_key(|address| Some(address.ip()) != last_good);
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

type SystemLookup = fn(&str) -> io::Result<Vec<SocketAddr>>;

/// An outage of the name server is no outage of the server, so the last addresses stand in while it lasts.
async fn look_up(host: String, system: SystemLookup) -> Found {
    let (mut lookup, last) = {
        let mut names = NAMES.lock();
        let known = names.entry(host.clone()).or_default();
        let lookup = known.under_way.clone().map_or_else(|| start(host, system), Ok)?;
        (known.under_way.insert(lookup).clone(), known.last.clone())
    };
    let found = async {
        let found = lookup.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or_else(|| Err("the lookup was cut short".to_owned()))
    };
    if last.is_empty() {
        return found.await;
    }
    match timeout(PATIENCE, found).await {
        // A name that no longer exists is an answer: its old address may be someone else's by now.
        Ok(Err(cause)) if !is_outage(&cause) => Err(cause),
        Ok(Ok(addresses)) => Ok(addresses),
        _ => Ok(last),
    }
}

/// The words of glibc and of musl for `EAI_AGAIN`, whose number the standard library drops.
fn is_outage(cause: &str) -> bool {
    cause.contains("temporary failure") || cause.contains("try again")
}

fn start(host: String, system: SystemLookup) -> Result<watch::Receiver<Option<Found>>, String> {
    let (sender, receiver) = watch::channel(None);
    let run = move || {
        let found = system(&host).map_err(|error| describe_io(&error));
        let mut names = NAMES.lock();
        let known = names.entry(host).or_default();
        known.under_way = None;
        if !found.as_ref().is_err_and(|cause| is_outage(cause)) {
            known.last = found.clone().unwrap_or_default();
        }
        sender.send_replace(Some(found));
    };
    std::thread::Builder::new().name("resolver".to_owned()).spawn(run).map_err(|error| describe_io(&error))?;
    Ok(receiver)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn address(last: u8) -> Vec<SocketAddr> {
        vec![([10, 0, 0, last], 0).into()]
    }

    #[tokio::test]
    async fn the_last_address_stands_in_for_a_name_server_that_is_away_but_not_for_a_name_that_has_gone() {
        let away: SystemLookup = |_| Err(io::Error::other("Temporary failure in name resolution"));
        let gone: SystemLookup = |_| Err(io::Error::other("Name or service not known"));
        let steps: [(SystemLookup, _); 6] = [
            (away, None),
            (|_| Ok(address(1)), Some(address(1))),
            (|_| Ok(address(2)), Some(address(2))),
            (away, Some(address(2))),
            (gone, None),
            (away, None),
        ];
        for (system, expected) in steps {
            assert_eq!(look_up("moves.test".to_owned(), system).await.ok(), expected);
        }
    }

    #[tokio::test]
    async fn connections_share_a_silent_lookup_and_go_on_with_the_last_address() {
        static LOOKUPS: AtomicUsize = AtomicUsize::new(0);
        let silent: SystemLookup = |_| {
            LOOKUPS.fetch_add(1, Relaxed);
            loop {
                std::thread::park();
            }
        };
        look_up("silent.test".to_owned(), |_| Ok(address(1))).await.unwrap();
        let all: tokio::task::JoinSet<_> = (0..50).map(|_| look_up("silent.test".to_owned(), silent)).collect();
        assert_eq!(all.join_all().await, vec![Ok(address(1)); 50]);
        assert_eq!(look_up("other.test".to_owned(), |_| Ok(address(2))).await, Ok(address(2)));
        assert!(LOOKUPS.load(Relaxed) <= 1);
    }
}
