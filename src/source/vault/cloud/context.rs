//! What reqsign needs from its host: HTTP, files and cryptography.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Result};
use ring::{digest, hmac};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::background::blocking;
use crate::client::{cloud, signing_key};

/// For one login. It starts no program, so a profile's `credential_process` gives nothing.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// reqsign passes over a source that fails, and its own messages may quote an answer. So this keeps the cause.
    last_fault: Arc<Mutex<Option<String>>>,
}

impl Host {
    pub fn context(&self) -> Context {
        Context::new().with_env(OsEnv).with_file_read(self.clone()).with_http_send(self.clone()).with_crypto(Ring)
    }

    /// Adds the last request that failed, if one did.
    pub fn explain(&self, what: &str) -> String {
        self.last_fault.lock().as_ref().map_or_else(|| what.to_owned(), |fault| format!("{what}: {fault}"))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let outcome = cloud::send(request).await;
        match &outcome {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => *self.last_fault.lock() = Some(format!("{host} answers {}", response.status())),
            Err(cause) => *self.last_fault.lock() = Some(cause.clone()),
        }
        outcome.map_err(Error::unexpected)
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        let read = blocking(move || std::fs::read(path)).await;
        // reqsign tells a file that is missing by the source of the error.
        let read = read.map_err(std::io::Error::other).flatten();
        read.map_err(|error| Error::unexpected("a file can't be read").with_source(error))
    }
}

#[derive(Debug)]
struct Ring;

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a hash has another length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = PrivateKeyDer::from_pem_slice(pem).ok().as_ref().and_then(signing_key);
        let signer = key.and_then(|key| key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]));
        signer.and_then(|signer| signer.sign(message).ok()).ok_or_else(|| Error::credential_invalid("no RSA key"))
    }
}
