//! TLS settings, built again when their files change.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;

use super::error::describe_io;
use super::lock;
use super::token::read_small;
use crate::config;

/// Tells one version of a file from the next.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Tls {
    settings: config::Tls,
    built: Mutex<([Stamp; 4], Arc<ClientConfig>)>,
}

impl Tls {
    pub fn new(settings: &config::Tls) -> Result<Self, String> {
        if let Some(name) = &settings.server_name {
            server_name(name)?;
        }
        Ok(Self { built: Mutex::new((stamps(settings), build(settings)?)), settings: settings.clone() })
    }

    /// Whether new files were taken up. Files that don't fit together, as between the writes of a certificate
    /// and its key, leave the old ones in use.
    pub fn refresh(&self) -> bool {
        let (now, mut built) = (stamps(&self.settings), lock(&self.built));
        if std::mem::replace(&mut built.0, now) == now {
            return false;
        }
        match build(&self.settings) {
            Ok(config) => built.1 = config,
            Err(cause) => {
                tracing::warn!("keeping the TLS files that were read before: {cause}");
                return false;
            }
        }
        true
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        lock(&self.built).1.clone()
    }

    pub fn name_for(&self, host: &str) -> Result<ServerName<'static>, String> {
        server_name(self.settings.server_name.as_deref().unwrap_or(host))
    }

    /// Whether a server that passes has been vouched for by the operator's own CA.
    pub fn is_private(&self) -> bool {
        !self.settings.skip_verify && names_a_ca(&self.settings)
    }
}

fn server_name(text: &str) -> Result<ServerName<'static>, String> {
    let name = super::address::split_port(text).map_or_else(|_| text.to_owned(), |(host, _)| host);
    ServerName::try_from(name).map_err(|_| format!("\"{text}\" is not a name that a certificate can have"))
}

fn names_a_ca(settings: &config::Tls) -> bool {
    settings.ca_file.is_some() || settings.ca_folder.is_some() || settings.ca_pem.is_some()
}

fn stamps(settings: &config::Tls) -> [Stamp; 4] {
    [&settings.ca_file, &settings.ca_folder, &settings.cert_file, &settings.key_file].map(|path| {
        let file = std::fs::metadata(path.as_ref()?).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    })
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and needs only a C compiler")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn build(settings: &config::Tls) -> Result<Arc<ClientConfig>, String> {
    let provider = provider();
    let trust = if settings.skip_verify { None } else { Some(Trust::load(settings)?) };
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&settings.cert_file, &settings.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err("a client key is set without a client certificate".to_owned()),
        (Some(cert_file), key_file) => {
            let key_file = key_file.as_ref().unwrap_or(cert_file);
            let chain = certificates_in(cert_file)?;
            let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
                .map_err(|_| format!("{} holds no unencrypted private key in PEM form", key_file.display()))?;
            builder.with_client_auth_cert(chain, key).map_err(|error| {
                format!("the key in {} can't be used with {}: {error}", key_file.display(), cert_file.display())
            })?
        }
    };
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = read_small(path).map_err(|error| format!("cannot read {}: {}", path.display(), describe_io(&error)))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    certificates(&read(path)?).ok_or_else(|| format!("{} holds no certificate in PEM form", path.display()))
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|list| !list.is_empty())
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// The certificates that the settings name. A server may present one of these itself.
    named: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn load(settings: &config::Tls) -> Result<Self, String> {
        let mut named = Vec::new();
        if let Some(pem) = &settings.ca_pem {
            named.extend(certificates(pem.as_bytes()).ok_or("the CA text holds no certificate in PEM form")?);
        }
        if let Some(path) = &settings.ca_file {
            named.extend(certificates_in(path)?);
        }
        if let Some(folder) = &settings.ca_folder {
            let entries = std::fs::read_dir(folder)
                .map_err(|error| format!("cannot read {}: {}", folder.display(), describe_io(&error)))?;
            let before = named.len();
            named.extend(entries.flatten().filter_map(|entry| certificates_in(&entry.path()).ok()).flatten());
            if named.len() == before {
                return Err(format!("no file in {} holds a certificate in PEM form", folder.display()));
            }
        }
        let mut roots = RootCertStore::empty();
        let own = names_a_ca(settings);
        roots.add_parsable_certificates(if own {
            named.clone()
        } else {
            rustls_native_certs::load_native_certs().certs
        });
        Ok(Self { roots, named })
    }
}

/// The usual checks, except that a trusted certificate is accepted as the server's own even if it is marked as a CA.
/// `openssl req -x509` makes such certificates, and Go accepts them.
#[derive(Debug)]
struct Verifier {
    /// Unset: any certificate is accepted.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trust) = &self.trust {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if trust.named.iter().any(|named| named == leaf) {
                check_dates(leaf, now)?;
            } else {
                verify_server_cert_signed_by_trust_anchor(&parsed, &trust.roots, chain, now, self.algorithms.all)?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let certificate = x509_cert::Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.tbs_certificate().validity();
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
