//! Carries out the scheduler's calls.

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::{info, warn};

use super::api::VaultApi;
use super::call::{Outcome, Revocation, TokenFacts, VaultCall, VaultJob, VaultReply};
use super::cert_reuse::CertReuse;
use super::cloud;
use super::credentials::{Credentials, Login};
use super::error::{VaultError, VaultErrorKind};
use super::fetch::Fetcher;
use crate::background::blocking;
use crate::config::{Config, Delivery, LoginMethod, Token, VaultLogin};

pub struct Caller {
    pub credentials: Credentials,
    api: VaultApi,
    fetcher: Fetcher,
    cert_reuse: CertReuse,
    /// Held while a wrapper is opened, as each opens only once.
    opening: tokio::sync::Mutex<()>,
}

impl Caller {
    pub fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            api: VaultApi::new(config)?,
            credentials: Credentials::new(config, std::env::home_dir().as_deref())?,
            fetcher: Fetcher::new(config.delivery != Delivery::Write),
            cert_reuse: CertReuse::new(config),
            opening: tokio::sync::Mutex::default(),
        })
    }

    /// `None` only while the runtime is shutting down.
    pub async fn read<T: Send + 'static>(self: &Arc<Self>, read: fn(&Credentials) -> T) -> Option<T> {
        let caller = self.clone();
        blocking(move || read(&caller.credentials)).await.ok()
    }

    pub async fn call(self: &Arc<Self>, job: &VaultJob) -> Outcome {
        let (api, token) = (&self.api, job.token.as_ref());
        match &job.call {
            VaultCall::LogIn => self.log_in().await,
            VaultCall::Unwrap => {
                let wrapper = token.ok_or_else(VaultError::bad_token)?;
                Ok(VaultReply::Token(self.open_once(wrapper, api.unwrap_token(wrapper)).await?, TokenFacts::default()))
            }
            VaultCall::Probe => api.probe(token).await,
            VaultCall::LookUpLease(id) => api.look_up_lease(id, token).await,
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

    /// Opens the wrapper of a new secret ID now, as it would expire before the next login. That reports any failure.
    pub async fn open_secret_id(self: Arc<Self>) {
        if let Some(Ok(login)) = self.read(Credentials::login).await {
            let _ = self.secret_id(&login).await;
        }
    }

    async fn log_in(self: &Arc<Self>) -> Outcome {
        let mut login = self.read(Credentials::login).await.ok_or_else(VaultError::garbled)??;
        if let Some(secret_id) = self.secret_id(&login).await? {
            login.body["secret_id"] = secret_id.expose().into();
        }
        let VaultLogin { mount, role, method } = &login.settings;
        if let (LoginMethod::Cloud(identity), Some(role)) = (method, role) {
            let proof = Box::pin(cloud::proof(identity, role)).await;
            login.body = proof.map_err(|cause| VaultError::new(VaultErrorKind::Failed, cause))?;
            login.body["role"] = role.as_str().into();
        }
        self.api.log_in(mount, &login.body).await
    }

    /// What the login's wrapper holds, if it has one.
    async fn secret_id(&self, login: &Login) -> Result<Option<Token>, VaultError> {
        let (Some(wrapper), LoginMethod::AppRole { wrapping_path, .. }) =
            (&login.wrapped_secret_id, &login.settings.method)
        else {
            return Ok(None);
        };
        self.open_once(wrapper, self.api.unwrap_secret_id(wrapper, wrapping_path.as_deref())).await.map(Some)
    }

    async fn open_once(
        &self,
        wrapper: &Token,
        open: impl Future<Output = Result<Token, VaultError>>,
    ) -> Result<Token, VaultError> {
        let _turn = self.opening.lock().await;
        if let Some(content) = self.credentials.unwrapped(wrapper) {
            return Ok(content);
        }
        open.await.inspect(|content| self.credentials.note_unwrapped(wrapper.clone(), content.clone()))
    }
}
