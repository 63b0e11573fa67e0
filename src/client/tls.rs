//! TLS settings, built again when their files change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
};
use x509_cert::der::{Decode, Encode};

use super::crypto::{provider, signing_key};
use super::error::describe_io;
use super::token::read_small;
use crate::config;
use crate::model::text;

/// Tells one version of a file from the next.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Tls {
    settings: config::Tls,
    /// The name to ask the server for, if the settings give one that is not an address.
    host_name: Option<String>,
    built: Mutex<([Stamp; 4], ClientConfig)>,
}

impl Tls {
    /// Without settings it is for plain HTTP, where reqwest still wants some. They trust nobody, and read no file.
    pub fn new(settings: Option<&config::Tls>) -> Result<Self, String> {
        let Some(settings) = settings.cloned() else {
            let config = builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
            return Ok(Self {
                settings: config::Tls::default(),
                host_name: None,
                built: Mutex::new(([None; 4], config)),
            });
        };
        let host_name = match server_name(&settings)? {
            Some(ServerName::DnsName(name)) => Some(name.as_ref().to_ascii_lowercase()),
            _ => None,
        };
        Ok(Self { built: Mutex::new((stamps(&settings), build(&settings)?)), host_name, settings })
    }

    pub fn has_files(&self) -> bool {
        files(&self.settings).into_iter().any(Option::is_some)
    }

    /// Whether new files were taken up. Files that don't fit together, as between the writes of a certificate
    /// and its key, leave the old ones in use.
    pub fn reload(&self) -> bool {
        let now = stamps(&self.settings);
        if std::mem::replace(&mut self.built.lock().0, now) == now {
            return false;
        }
        let built = build(&self.settings).map(|config| self.built.lock().1 = config);
        built.inspect_err(|cause| tracing::warn!("keeping the TLS files that were read before: {cause}")).is_ok()
    }

    pub fn config(&self, offer_http2: bool) -> ClientConfig {
        let mut config = self.built.lock().1.clone();
        config.alpn_protocols = offer_http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        config
    }

    pub fn host_name(&self) -> Option<&str> {
        self.host_name.as_deref()
    }

    /// Whether a server that passes has been vouched for by the operator's own CA.
    pub fn is_private(&self) -> bool {
        !self.settings.skip_verify && names_a_ca(&self.settings)
    }
}

fn server_name(settings: &config::Tls) -> Result<Option<ServerName<'static>>, String> {
    let Some(text) = &settings.server_name else { return Ok(None) };
    let name = super::address::split_port(text).map_or_else(|_| text.to_owned(), |(host, _)| host);
    ServerName::try_from(name).map(Some).map_err(|_| format!("\"{text}\" is not a name that a certificate can have"))
}

fn names_a_ca(settings: &config::Tls) -> bool {
    settings.ca_file.is_some() || settings.ca_folder.is_some() || settings.ca_pem.is_some()
}

fn files(settings: &config::Tls) -> [&Option<PathBuf>; 4] {
    [&settings.ca_file, &settings.ca_folder, &settings.cert_file, &settings.key_file]
}

fn stamps(settings: &config::Tls) -> [Stamp; 4] {
    files(settings).map(|path| {
        let file = std::fs::metadata(path.as_ref()?).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    })
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())
}

fn build(settings: &config::Tls) -> Result<ClientConfig, String> {
    let trust = if settings.skip_verify { None } else { Some(TrustRoots::load(settings)?) };
    let algorithms = provider().signature_verification_algorithms;
    let verifier = Verifier { trust, name: server_name(settings)?, algorithms };
    let builder = builder()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match (&settings.cert_file, &settings.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err("a client key is set without a client certificate".to_owned()),
        (Some(cert_file), key_file) => {
            let key_file = key_file.as_ref().unwrap_or(cert_file);
            let chain = certificates_in(cert_file)?;
            let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
                .map_err(|_| format!("{} holds no unencrypted private key in PEM form", key_file.display()))?;
            let identity = identity(chain, &key).map_err(|why| {
                format!("the key in {} can't be used with {}: {why}", key_file.display(), cert_file.display())
            })?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    })
}

/// rustls's own check that the two belong together refuses a version 1 certificate, which `openssl x509 -req` made by
/// default for years, and Go accepts.
fn identity(chain: Vec<CertificateDer<'static>>, key: &PrivateKeyDer<'_>) -> Result<CertifiedKey, &'static str> {
    let key = signing_key(key).ok_or("it is not RSA of 2048 to 4096 bits, P-256, P-384, P-521 or Ed25519")?;
    let leaf = chain.first().and_then(|leaf| x509_cert::Certificate::from_der(leaf).ok());
    let certified = leaf.and_then(|leaf| leaf.tbs_certificate().subject_public_key_info().to_der().ok());
    if certified.zip(key.public_key()).is_some_and(|(certified, own)| certified != *own) {
        return Err("the certificate is for another key");
    }
    Ok(CertifiedKey::new(chain, key))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = read_small(path).map_err(|error| format!("cannot read {}: {}", path.display(), describe_io(&error)))?;
    // What stands between the PEM blocks, such as a CA's name in Latin-1, need not be text.
    Ok(text::decode(&bytes).map_or_else(|_| bytes.clone(), |text| text.as_bytes().to_vec()))
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    certificates(&read(path)?).ok_or_else(|| format!("{} holds no certificate in PEM form", path.display()))
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|list| !list.is_empty())
}

#[derive(Debug)]
struct TrustRoots {
    roots: RootCertStore,
    /// The certificates that the settings name. A server may present one of these itself.
    named: Vec<CertificateDer<'static>>,
}

impl TrustRoots {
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
    trust: Option<TrustRoots>,
    /// Checked in place of the address's host.
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl Verifier {
    /// A signature by a key that nobody vouches for proves nothing, and checking it would refuse version 1.
    fn unless_skipped(&self, verify: impl FnOnce() -> Signed) -> Signed {
        if self.trust.is_some() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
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
            verify_server_name(&parsed, self.name.as_ref().unwrap_or(name))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.unless_skipped(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.unless_skipped(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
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
