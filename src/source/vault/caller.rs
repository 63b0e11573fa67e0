//! Carries out the scheduler's calls.

use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;
use tracing::{info, warn};

use super::api::VaultApi;
use super::call::{Outcome, Revocation, VaultCall, VaultJob, VaultReply};
use super::cert_reuse::CertReuse;
use super::credentials::{Credentials, Login};
use super::error::{VaultError, VaultErrorKind};
use super::fetch::Fetcher;
use crate::client::lock;
use crate::config::{Config, Delivery, Token};

pub struct Caller {
    pub credentials: Credentials,
    api: VaultApi,
    fetcher: Fetcher,
    cert_reuse: CertReuse,
    /// The last wrapper of a secret ID, which opens only once, and what it held.
    unwrapped: Mutex<Option<(Token, Token)>>,
}

impl Caller {
    pub fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            api: VaultApi::new(config)?,
            credentials: Credentials::new(config, std::env::home_dir().as_deref())?,
            fetcher: Fetcher::new(config.delivery != Delivery::Write),
            cert_reuse: CertReuse::new(config),
            unwrapped: Mutex::default(),
        })
    }

    /// `None` only while the runtime is shutting down.
    pub async fn read<T: Send + 'static>(self: &Arc<Self>, read: fn(&Credentials) -> T) -> Option<T> {
        let caller = self.clone();
        tokio::task::spawn_blocking(move || read(&caller.credentials)).await.ok()
    }

    pub async fn call(self: &Arc<Self>, job: &VaultJob) -> Outcome {
        let (api, token) = (&self.api, job.token.as_ref());
        match &job.call {
            VaultCall::LogIn => self.log_in().await,
            VaultCall::Unwrap => api.unwrap_token(token).await,
            VaultCall::LookUp => api.look_up(token).await,
            VaultCall::Renew { what, length, left } => api.renew(what, *length, *left, token).await,
            VaultCall::Fetch(query) => self.fetcher.fetch(api, query, token).await,
            VaultCall::ReuseCert(query) => Ok(self.cert_reuse.find(api, query).await.unwrap_or(VaultReply::Nothing)),
        }
    }

    /// Sends at most `most` requests at once. What is already dead counts as revoked.
    pub async fn revoke(self: Arc<Self>, [leases, tokens]: [Vec<Revocation>; 2], most: usize) {
        let (total, permits) = (leases.len(), Arc::new(tokio::sync::Semaphore::new(most)));
        let run = async |revocations: Vec<Revocation>| {
            let revoke = |revocation: Revocation| {
                let (caller, permits) = (self.clone(), permits.clone());
                async move {
                    let _permit = permits.acquire().await;
                    let outcome = caller.api.revoke(&revocation.what, revocation.token.as_ref()).await;
                    (
                        revocation,
                        outcome
                            .err()
                            .filter(|error| !matches!(error.kind, VaultErrorKind::Gone | VaultErrorKind::BadToken)),
                    )
                }
            };
            JoinSet::from_iter(revocations.into_iter().map(revoke)).join_all().await
        };
        // A token takes its leases with it, and needs no right that the default policy lacks.
        let revoked: Vec<_> = run(tokens).await.into_iter().filter(|(_, error)| error.is_none()).collect();
        let is_left = |lease: &Revocation| !revoked.iter().any(|(token, _)| token.token == lease.token);
        let outcomes = run(leases.into_iter().filter(is_left).collect()).await;
        match Vec::from_iter(outcomes.into_iter().filter_map(|(_, error)| error)).as_slice() {
            [] if total == 0 => {}
            [] => info!("revoked every Vault lease"),
            all @ [first, ..] => {
                let hint =
                    if first.kind == VaultErrorKind::Denied { "; the policy must allow sys/leases/revoke" } else { "" };
                warn!("could not revoke {} of {total} Vault leases: {}{hint}", all.len(), first.cause);
            }
        }
    }

    async fn log_in(self: &Arc<Self>) -> Outcome {
        let login = self.read(Credentials::login).await.ok_or_else(VaultError::garbled)?;
        let Login { mount, mut body, wrapped_secret_id } = login?;
        if let Some(wrapper) = wrapped_secret_id {
            let known = lock(&self.unwrapped).clone().filter(|(opened, _)| *opened == wrapper);
            let secret_id = match known {
                Some((_, secret_id)) => secret_id,
                None => self.api.unwrap_secret_id(&wrapper).await?,
            };
            body["secret_id"] = secret_id.expose().into();
            *lock(&self.unwrapped) = Some((wrapper, secret_id));
        }
        self.api.log_in(&mount, &body).await
    }
}
