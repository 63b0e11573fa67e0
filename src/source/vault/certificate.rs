//! Certificates and keys in PEM form, wherever in a text they stand.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use data_encoding::{BASE64, BASE64_NOPAD};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, SubjectAltName, SubjectKeyIdentifier};

use crate::client::signing_key;
use crate::model::CollectSorted;

/// How far Vault sets a certificate's start back, unless the role says otherwise.
const BACKDATING: Duration = Duration::from_secs(30);

/// One PEM block. It may be a key, so it has no `Debug` form.
#[derive(Clone, PartialEq, Eq)]
pub struct PemBlock {
    pub label: String,
    der: Vec<u8>,
}

impl PemBlock {
    /// Finds blocks in PEM, or in DER or PEM that is encoded in Base64.
    pub fn find(text: &str) -> Vec<Self> {
        /// The Base64 of an Ed25519 key, which is the shortest of all.
        const SHORTEST: usize = 64;
        // Each part but the first begins inside a block.
        let outside = text.split("-----BEGIN ").enumerate().map(|(index, part)| match index {
            0 => part,
            _ => part.split_once("-----END ").map_or("", |(_, after)| after),
        });
        let words = outside.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)));
        let decoded =
            words.filter(|word| word.len() >= SHORTEST).filter_map(|word| BASE64_NOPAD.decode(word.as_bytes()).ok());
        let encoded = decoded.flat_map(|bytes| match str::from_utf8(&bytes) {
            Ok(text) => Self::find_pem(text),
            Err(_) => Vec::from_iter(Self::of_der(&bytes)),
        });
        Self::find_pem(text).into_iter().chain(encoded).collect()
    }

    /// `None` unless it is a certificate or a private key.
    pub fn of_der(der: &[u8]) -> Option<Self> {
        let label = match PrivateKeyDer::try_from(der) {
            _ if x509_cert::Certificate::from_der(der).is_ok() => "CERTIFICATE",
            Ok(PrivateKeyDer::Pkcs1(_)) => "RSA PRIVATE KEY",
            Ok(PrivateKeyDer::Sec1(_)) => "EC PRIVATE KEY",
            Ok(PrivateKeyDer::Pkcs8(_)) => "PRIVATE KEY",
            _ => return None,
        };
        Some(Self { label: label.to_owned(), der: der.to_vec() })
    }

    /// Finds blocks that are indented, or quoted as in an env or JSON file, too.
    fn find_pem(text: &str) -> Vec<Self> {
        let read = |rest: &str| {
            let (label, rest) = rest.split_once("-----")?;
            let (body, _) = rest.split_once("-----END ")?;
            let mut body = body.replace("\\n", "").replace("\\r", "").replace("\\/", "/");
            body.retain(|c| !c.is_whitespace());
            Some(Self { label: label.to_owned(), der: BASE64.decode(body.as_bytes()).ok()? })
        };
        text.split("-----BEGIN ").skip(1).filter_map(read).collect()
    }

    /// If this is a private key: its public half as a certificate holds it, and what Vault calls its type.
    pub fn public_key(&self) -> Option<(Vec<u8>, &'static str)> {
        let key = signing_key(&PrivateKeyDer::from_pem_slice(self.text().as_bytes()).ok()?)?;
        let name = match key.algorithm() {
            rustls::SignatureAlgorithm::RSA => "rsa",
            rustls::SignatureAlgorithm::ED25519 => "ed25519",
            _ => "ec",
        };
        Some((key.public_key()?.to_vec(), name))
    }

    /// As Vault writes it under `format=der`.
    pub fn base64(&self) -> String {
        BASE64.encode(&self.der)
    }

    /// As Vault writes it: in lines of 64, with no final newline.
    pub fn text(&self) -> String {
        let lines: Vec<_> = self.der.chunks(48).map(|line| BASE64.encode(line)).collect();
        format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", self.label, lines.join("\n"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// A host's name or an email address, in lower case.
    Text(String),
    Address(IpAddr),
    Uri(String),
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub block: PemBlock,
    parsed: x509_cert::Certificate,
}

impl Certificate {
    pub fn find(text: &str) -> Vec<Self> {
        PemBlock::find(text).into_iter().filter_map(Self::of).collect()
    }

    pub fn of(block: PemBlock) -> Option<Self> {
        let parsed = x509_cert::Certificate::from_der(&block.der).ok().filter(|_| block.label == "CERTIFICATE")?;
        Some(Self { block, parsed })
    }

    /// Its start and end, in Unix time.
    pub fn validity(&self) -> (Duration, Duration) {
        let validity = self.parsed.tbs_certificate().validity();
        (validity.not_before.to_unix_duration(), validity.not_after.to_unix_duration())
    }

    /// The time from issue to expiry, given the time from start to end.
    pub fn term_of_span(span: Duration) -> Duration {
        if span > BACKDATING { span - BACKDATING } else { span }
    }

    pub fn common_name(&self) -> Option<String> {
        self.parsed.tbs_certificate().subject().common_name().ok()?.map(String::from)
    }

    pub fn alternative_names(&self) -> BTreeSet<Name> {
        let names = self.parsed.tbs_certificate().get_extension::<SubjectAltName>().ok().flatten();
        let read = |name: GeneralName| match name {
            GeneralName::DnsName(text) | GeneralName::Rfc822Name(text) => Name::Text(text.as_str().to_lowercase()),
            GeneralName::UniformResourceIdentifier(text) => Name::Uri(text.to_string()),
            GeneralName::IpAddress(bytes) => (<[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from))
                .or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from))
                .map_or(Name::Other, Name::Address),
            _ => Name::Other,
        };
        names.into_iter().flat_map(|(_, names)| names.0).map(read).collect_sorted()
    }

    /// As Vault writes it.
    pub fn serial_number(&self) -> String {
        let bytes = self.parsed.tbs_certificate().serial_number().as_bytes();
        colons(bytes.strip_prefix(&[0]).unwrap_or(bytes))
    }

    /// As Vault writes it.
    pub fn authority_key_id(&self) -> Option<String> {
        let (_, id) = self.parsed.tbs_certificate().get_extension::<AuthorityKeyIdentifier>().ok()??;
        Some(colons(id.key_identifier?.as_bytes()))
    }

    /// Goes by names and key IDs. It finds an issuer among our own files and Vault's answers, and proves nothing.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let theirs = issuer.parsed.tbs_certificate();
        let key_id =
            theirs.get_extension::<SubjectKeyIdentifier>().ok().flatten().map(|(_, id)| colons(id.0.as_bytes()));
        self.parsed.tbs_certificate().issuer() == theirs.subject()
            && self.authority_key_id().zip(key_id).is_none_or(|(named, actual)| named == actual)
    }

    pub fn is_for(&self, public_key: &[u8]) -> bool {
        self.parsed.tbs_certificate().subject_public_key_info().to_der().is_ok_and(|own| own == public_key)
    }
}

fn colons(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}
