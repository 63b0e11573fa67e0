//! `--state-secrets`: the file in the state folder that holds the token, its leases, and what a new login needs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::credentials::Remembered;
use super::handover::{HandedLease, HandedTerm, Handover};
use super::lifetime::Renewable;
use super::ttl;
use crate::background::{self, blocking};
use crate::config::{Config, Token};
use crate::model::vault::{Query, Secret};
use crate::os::state::StateFile;

const FILE: StateFile = StateFile { name: "vault.json", version: 1 };

#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    pub handover: Handover,
    pub remembered: Remembered,
}

/// Where the file is, and whose it is.
pub struct StorePlace {
    folder: PathBuf,
    server: Value,
}

pub struct Store {
    owner: String,
    last: Stored,
    forms: watch::Sender<Option<Arc<Form>>>,
    writer: JoinHandle<()>,
}

#[derive(Serialize, Deserialize)]
struct Form {
    version: u64,
    /// A hash of the server and the role. A token goes to no other server, and serves no other role.
    owner: String,
    token: Option<String>,
    term: Option<TermForm>,
    leases: Vec<LeaseForm>,
    /// The secret ID or JWT, if its file has been removed.
    credential: Option<String>,
    /// A wrapper, and what it held.
    unwrapped: Option<(String, String)>,
}

#[derive(Serialize, Deserialize)]
struct LeaseForm {
    query: Query,
    secret: Arc<Secret>,
    /// The lease's ID, or the token that the secret is.
    id: String,
    is_token: bool,
    dies_with_token: bool,
    term: TermForm,
}

#[derive(Serialize, Deserialize)]
struct TermForm {
    /// In milliseconds since the Unix epoch.
    ends: i64,
    /// In seconds.
    length: u64,
    renewable: bool,
}

impl StorePlace {
    pub fn of(config: &Config) -> Option<Self> {
        let (state, connection) = (config.state.as_ref()?, &config.vault.connection);
        let server = json!([connection.address, connection.namespace]);
        state.with_secrets.then(|| Self { folder: state.folder.clone(), server })
    }

    /// `None` if there is a file that can't be used, and so must not be replaced.
    pub async fn open(self, identity: Value, now: Instant) -> Option<(Store, Stored)> {
        let owner = HEXLOWER.encode(&Sha256::digest(json!([self.server, identity]).to_string()));
        let folder = self.folder.clone();
        let form = blocking(move || FILE.load(&folder, |form: Form| Some(form))).await.ok()?;
        let form = form.inspect_err(|error| warn!(topic = "state", "Vault's leases are not kept: {error}")).ok()?;
        if form.as_ref().is_some_and(|form| form.owner != owner) {
            info!(topic = "state", "the stored Vault token is for another server or role, and is not used");
        }
        let stored = form.filter(|form| form.owner == owner).map(|form| form.read(now)).unwrap_or_default();
        let (forms, received) = watch::channel(None);
        let writer = background::spawn(write_each(self.folder, received));
        Some((Store { owner, last: stored.clone(), forms, writer }, stored))
    }
}

impl Store {
    /// Has it written soon, if it differs from the last.
    pub fn save(&mut self, now: Instant, stored: Stored) {
        if stored != self.last {
            self.forms.send_replace(Some(Arc::new(Form::new(self.owner.clone(), &stored, now))));
            self.last = stored;
        }
    }

    pub async fn close(self) {
        drop(self.forms);
        let _ = self.writer.await;
    }
}

async fn write_each(folder: PathBuf, mut forms: watch::Receiver<Option<Arc<Form>>>) {
    let (folder, mut last_fault): (Arc<Path>, _) = (folder.into(), None);
    while forms.changed().await.is_ok() {
        let (Some(form), folder) = (forms.borrow_and_update().clone(), folder.clone()) else { continue };
        let Ok(saved) = blocking(move || FILE.save(&folder, &*form)).await else { return };
        let fault = saved.err().map(|error| error.to_string());
        if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
            warn!(topic = "state", "Vault's leases are not being saved: {fault}");
        }
        last_fault = fault;
    }
}

impl Form {
    fn new(owner: String, Stored { handover, remembered }: &Stored, now: Instant) -> Self {
        let text = |token: &Token| token.expose().to_owned();
        let lease = |lease: &HandedLease| {
            let (Renewable::Lease(id) | Renewable::Token(id)) = &lease.renew;
            LeaseForm {
                query: lease.query.clone(),
                secret: lease.secret.clone(),
                id: text(id),
                is_token: matches!(lease.renew, Renewable::Token(_)),
                dies_with_token: lease.dies_with_token,
                term: TermForm::new(lease.term, now),
            }
        };
        Self {
            version: FILE.version,
            owner,
            token: handover.token.as_ref().map(text),
            term: handover.term.map(|term| TermForm::new(term, now)),
            leases: handover.leases.iter().map(lease).collect(),
            credential: remembered.last.as_ref().map(text),
            unwrapped: remembered.unwrapped.as_ref().map(|(wrapper, content)| (text(wrapper), text(content))),
        }
    }

    fn read(self, now: Instant) -> Stored {
        let lease = |LeaseForm { query, secret, id, is_token, dies_with_token, term }| {
            let renew = if is_token { Renewable::Token(Token::new(id)) } else { Renewable::Lease(Token::new(id)) };
            HandedLease { query, secret, renew, dies_with_token, term: term.read(now) }
        };
        let handover = Handover {
            token: self.token.map(Token::new),
            term: self.term.map(|term| term.read(now)),
            leases: self.leases.into_iter().map(lease).collect(),
        };
        let unwrapped = self.unwrapped.map(|(wrapper, content)| (Token::new(wrapper), Token::new(content)));
        Stored { handover, remembered: Remembered { last: self.credential.map(Token::new), unwrapped } }
    }
}

impl TermForm {
    fn new(term: HandedTerm, now: Instant) -> Self {
        let ends = Timestamp::now().checked_add(term.grant(now).left).unwrap_or(Timestamp::MAX);
        Self { ends: ends.as_millisecond(), length: term.length.as_secs(), renewable: term.renewable }
    }

    fn read(self, now: Instant) -> HandedTerm {
        let left = self.ends.saturating_sub(Timestamp::now().as_millisecond()).try_into().unwrap_or(0);
        let length = Duration::from_secs(self.length).min(ttl::LONGEST);
        HandedTerm { ends: now + Duration::from_millis(left).min(length), length, renewable: self.renewable }
    }
}
