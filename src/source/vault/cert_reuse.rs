//! Reuses a certificate that an earlier run wrote, so that a start of becalm issues nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tracing::info;

use super::api::{VaultApi, request};
use super::call::VaultReply;
use super::cert_files::read_all;
use super::cert_store::{CertRequest, CertStore, StoredCert};
use super::certificate::Certificate;
use super::error::{VaultError, VaultErrorKind};
use super::fetch::names;
use super::lifetime::Lifetime;
use super::ttl;
use crate::background::blocking;
use crate::client::{Method, Request};
use crate::config::{Config, Template, duration};
use crate::model::Answer;
use crate::model::vault::Query;

/// Short, as a task can start on a certificate from disk while Vault is away.
const TIMEOUT: Duration = Duration::from_secs(3);
const MOST_ISSUERS: usize = 32;

pub struct CertReuse {
    templates: Vec<Template>,
    lead: Duration,
    /// Read once, before this process has written a certificate of its own.
    stored: OnceCell<Mutex<CertStore>>,
}

impl CertReuse {
    pub fn new(config: &Config) -> Self {
        Self { templates: config.templates.clone(), lead: ttl::lead(config), stored: OnceCell::new() }
    }

    pub async fn find(&self, api: &VaultApi, query: &Query) -> Option<VaultReply> {
        let wanted = CertRequest::of(query)?;
        let stored = self.stored.get_or_init(|| async {
            let templates = self.templates.clone();
            Mutex::new(blocking(move || read_all(&templates)).await.unwrap_or_default())
        });
        let stored = stored.await;
        let mut found = stored.lock().claim(&wanted, Timestamp::now(), self.lead)?;
        if let Ok(Some(objection)) = verify(api, &wanted, &mut found).await {
            info!("{query}: not reusing the certificate on disk, as {objection}");
            return None;
        }
        let answer = Answer::Secret(Arc::new(found.secret(&wanted)));
        if found.is_spare {
            return Some(VaultReply::Spare(answer));
        }
        info!("{query}: reusing the certificate on disk, which is good for {}", duration::display(found.grant.left));
        Some(VaultReply::Fetched(answer, Lifetime::fixed(found.grant)))
    }
}

/// Asks the engine's public endpoints about the certificate, and takes the chain from there, which the files may
/// hold only in part. Gives the reason not to use it, if there is one.
async fn verify(
    api: &VaultApi,
    wanted: &CertRequest,
    found: &mut StoredCert,
) -> Result<Option<&'static str>, VaultError> {
    let at = |part: &str| request(Method::GET, &wanted.mount).path(part);
    let record = ask(api, at("cert").segment(&found.certificate.serial_number())).await?;
    if record.is_some_and(|record| record["data"]["revocation_time"].as_u64().is_some_and(|time| time > 0)) {
        return Ok(Some("it was revoked"));
    }
    let issuers = match (&wanted.issuer, ask(api, at("issuers").query("list", true)).await?) {
        (Some(name), _) => Arc::from([name.clone()]),
        (None, Some(listing)) => names(&listing)?,
        // Before version 1.11 an engine had one issuer, and did not list it.
        (None, None) => return Ok(None),
    };
    for name in issuers.iter().take(MOST_ISSUERS) {
        let issuer = ask(api, at("issuer").segment(name).segment("json")).await?.unwrap_or_default();
        let texts = issuer["data"]["ca_chain"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let chain: Vec<_> = texts.flat_map(Certificate::find).collect();
        if chain.first().is_some_and(|issuer| found.certificate.is_issued_by(issuer)) {
            found.chain = chain;
            return Ok(None);
        }
    }
    Ok(Some("it is from another CA"))
}

/// `None` if there is no such thing.
async fn ask(api: &VaultApi, request: Request) -> Result<Option<Value>, VaultError> {
    match api.send(request.timeout(TIMEOUT), None).await?.success() {
        Err(fault) if fault.kind == VaultErrorKind::Rejected => Ok(None),
        outcome => outcome.map(Some),
    }
}
