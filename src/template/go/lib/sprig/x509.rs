//! Writes a certificate with the fields that Sprig gives one.

use std::net::IpAddr;
use std::time::Duration;

use der::asn1::{Any, BitString, Ia5String, OctetString};
use der::oid::db::{rfc4519, rfc5280};
use der::{DateTime, Decode, Encode, Sequence, Tag};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha1::{Digest, Sha1};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::ext::{Extensions, ToExtension};
use x509_cert::name::{Name, RdnSequence};
use x509_cert::serial_number::SerialNumber;
use x509_cert::time::Validity;
use x509_cert::{AlgorithmIdentifier, Certificate, SubjectPublicKeyInfo, Version};

use super::keys::{Signer, random, to_pem};

pub struct Request {
    pub common_name: String,
    pub addresses: Vec<IpAddr>,
    pub hosts: Vec<String>,
    pub is_authority: bool,
    pub validity: Validity,
}

pub struct Authority {
    pub certificate: Certificate,
    pub key: Signer,
}

/// x509-cert's own builder takes only the keys of its sister crates.
#[derive(Sequence)]
struct Unsigned {
    #[asn1(context_specific = "0")]
    version: Version,
    serial: SerialNumber,
    algorithm: AlgorithmIdentifier,
    issuer: Name,
    validity: Validity,
    subject: Name,
    key: SubjectPublicKeyInfo,
    #[asn1(context_specific = "3")]
    extensions: Extensions,
}

#[derive(Sequence)]
struct Signed {
    content: Unsigned,
    algorithm: AlgorithmIdentifier,
    signature: BitString,
}

pub fn read(pem: &[u8]) -> Option<Certificate> {
    Certificate::from_der(&CertificateDer::from_pem_slice(pem).ok()?).ok()
}

/// Between two Unix times. `None` outside the years 1970 to 9999.
pub fn validity(start: i64, end: i64) -> Option<Validity> {
    let time = |second: i64| DateTime::from_unix_duration(Duration::from_secs(second.try_into().ok()?)).ok();
    Some(Validity::new(time(start)?.into(), time(end)?.into()))
}

/// The certificate of `key`, in PEM. With no authority, it signs itself.
pub fn issue(request: &Request, key: &Signer, authority: Option<&Authority>) -> Option<String> {
    let subject = subject(&request.common_name).ok()?;
    let signer = authority.map_or(key, |authority| &authority.key);
    let parent = authority.map(|authority| authority.certificate.tbs_certificate());
    let parent_id = parent.and_then(|parent| parent.get_extension::<SubjectKeyIdentifier>().ok()?).map(|(_, id)| id.0);
    let content = Unsigned {
        version: Version::V3,
        serial: SerialNumber::new(&random::<16>()?).ok()?,
        algorithm: signer.algorithm.clone(),
        issuer: parent.map_or(&subject, |parent| parent.subject()).clone(),
        validity: request.validity,
        key: key.public.clone(),
        extensions: extensions(request, &subject, key, parent_id).ok()?,
        subject,
    };
    let signature = BitString::from_bytes(&signer.sign(&content.to_der().ok()?)?).ok()?;
    to_pem("CERTIFICATE", &Signed { content, algorithm: signer.algorithm.clone(), signature }.to_der().ok()?)
}

fn subject(common_name: &str) -> der::Result<Name> {
    let mut parts = RdnSequence::default();
    if !common_name.is_empty() {
        let value = Any::new(Tag::Utf8String, common_name.as_bytes())?;
        parts.push(vec![AttributeTypeAndValue { oid: rfc4519::CN, value }].try_into()?);
    }
    Name::from_der(&parts.to_der()?)
}

fn extensions(request: &Request, subject: &Name, key: &Signer, parent: Option<OctetString>) -> der::Result<Extensions> {
    let mut uses = KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment;
    if request.is_authority {
        uses |= KeyUsages::KeyCertSign;
    }
    let purposes = ExtendedKeyUsage(vec![rfc5280::ID_KP_SERVER_AUTH, rfc5280::ID_KP_CLIENT_AUTH]);
    let constraints = BasicConstraints { ca: request.is_authority, path_len_constraint: None };
    let mut all = vec![
        (true, &KeyUsage(uses)).to_extension(subject, &[])?,
        (false, &purposes).to_extension(subject, &[])?,
        (true, &constraints).to_extension(subject, &[])?,
    ];
    if request.is_authority {
        let id = OctetString::new(Sha1::digest(key.public.subject_public_key.raw_bytes()).to_vec())?;
        all.push((false, &SubjectKeyIdentifier(id)).to_extension(subject, &[])?);
    }
    if parent.is_some() {
        let id = AuthorityKeyIdentifier { key_identifier: parent, ..Default::default() };
        all.push((false, &id).to_extension(subject, &[])?);
    }
    let hosts = request.hosts.iter().map(|host| Ia5String::new(host).map(GeneralName::DnsName));
    let addresses = request.addresses.iter().map(|address| Ok(GeneralName::from(*address)));
    let names = hosts.chain(addresses).collect::<der::Result<Vec<_>>>()?;
    if !names.is_empty() {
        all.push((subject.is_empty(), &SubjectAltName(names)).to_extension(subject, &[])?);
    }
    Ok(all)
}
