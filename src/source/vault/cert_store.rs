//! Certificates that an earlier run left in the destinations, and which of them can stand for a new issue.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::certificate::{Certificate, Name, PemBlock};
use super::ttl::{self, Grant};
use crate::model::CollectSorted;
use crate::model::vault::{Query, Secret};

/// The arguments whose effect a certificate shows. With any other, there is no telling whether one suits.
const KNOWN_ARGUMENTS: [&str; 9] = [
    "common_name",
    "alt_names",
    "ip_sans",
    "uri_sans",
    "exclude_cn_from_sans",
    "ttl",
    "format",
    "private_key_format",
    "remove_roots_from_chain",
];
/// How far this host's clock may be behind Vault's.
const SKEW: Duration = Duration::from_secs(60);
const LONGEST_CHAIN: usize = 10;

/// What a query asks of a certificate.
pub struct CertRequest {
    path: String,
    /// Where the PKI engine is.
    pub mount: String,
    /// The issuer that the path names.
    pub issuer: Option<String>,
    common_name: Option<String>,
    names: BTreeSet<Name>,
    excludes_common_name: bool,
    ttl: Option<Duration>,
    pkcs8: bool,
    /// The field `certificate` is to hold the key and the chain too.
    is_bundle: bool,
    is_der: bool,
    without_roots: bool,
    /// It has an argument whose effect a certificate does not show.
    is_vague: bool,
}

impl CertRequest {
    /// `None` unless the query issues a certificate that could be recognised on disk.
    pub fn of(query: &Query) -> Option<Self> {
        let Query::Write { path, data } = query else { return None };
        let (front, _role) = path.rsplit_once("/issue/")?;
        let (mount, issuer) = front.rsplit_once("/issuer/").map_or((front, None), |(mount, name)| (mount, Some(name)));
        let text = |name| data.get(name).map(str::trim).filter(|text| !text.is_empty());
        if text("format").is_some_and(|format| !["pem", "pem_bundle", "der"].contains(&format)) {
            return None;
        }
        let is = |name| text(name).is_some_and(|text| ["true", "t", "1"].contains(&text.to_lowercase().as_str()));
        let list = |name| text(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty());
        let mut names: BTreeSet<_> = list("alt_names").map(|name| Name::Text(name.to_lowercase())).collect_sorted();
        names.extend(list("uri_sans").map(|uri| Name::Uri(uri.to_owned())));
        for address in list("ip_sans") {
            names.insert(Name::Address(address.parse().ok()?));
        }
        Some(Self {
            path: path.clone(),
            mount: mount.to_owned(),
            issuer: issuer.map(str::to_owned),
            common_name: text("common_name").map(str::to_lowercase),
            names,
            excludes_common_name: is("exclude_cn_from_sans"),
            ttl: text("ttl").and_then(ttl::parse_duration),
            pkcs8: text("private_key_format") == Some("pkcs8"),
            is_bundle: text("format") == Some("pem_bundle"),
            is_der: text("format") == Some("der"),
            without_roots: is("remove_roots_from_chain"),
            is_vague: !data.iter().all(|(name, _)| KNOWN_ARGUMENTS.contains(&name)),
        })
    }

    fn is_for(&self, certificate: &Certificate) -> bool {
        let mut names = certificate.alternative_names();
        // Vault adds the common name to the others, if it looks like one of them.
        let added = self.common_name.clone().map(Name::Text);
        if let Some(added) = added.filter(|name| !self.excludes_common_name && !self.names.contains(name)) {
            names.remove(&added);
        }
        names == self.names && certificate.common_name().map(|name| name.to_lowercase()) == self.common_name
    }
}

#[derive(Default)]
pub struct CertStore {
    certificates: Vec<Certificate>,
    /// For each certificate whose file has such a note, the paths at which that file's certificates were issued.
    issue_paths: Vec<(Certificate, BTreeSet<String>)>,
    keys: Vec<PemBlock>,
}

/// A certificate that suits a request, and what belongs to it.
pub struct StoredCert {
    pub certificate: Certificate,
    /// Its issuer, and theirs, as far as they are known.
    pub chain: Vec<Certificate>,
    pub grant: Grant,
    /// It is still good, but a new one is wanted. It serves only if that is refused.
    pub is_spare: bool,
    /// With its type. A template that writes only the certificate leaves none.
    key: Option<(PemBlock, &'static str)>,
}

impl CertStore {
    pub fn add(&mut self, blocks: Vec<PemBlock>, issue_paths: Option<&BTreeSet<String>>) {
        for block in blocks {
            if block.label.ends_with("PRIVATE KEY") {
                self.keys.push(block);
            } else if let Some(found) = Certificate::of(block) {
                self.issue_paths.extend(issue_paths.map(|paths| (found.clone(), paths.clone())));
                if !self.certificates.contains(&found) {
                    self.certificates.push(found);
                }
            }
        }
    }

    /// Takes only the keys of certificates that are here.
    pub fn add_own_keys(&mut self, blocks: Vec<PemBlock>) {
        let is_own =
            |key: &PemBlock| key.public_key().is_some_and(|(key, _)| self.certificates.iter().any(|c| c.is_for(&key)));
        let own: Vec<_> = blocks.into_iter().filter(is_own).collect();
        self.keys.extend(own);
    }

    /// Each certificate goes to one request at most, as each query has its own. If several suit, they came from queries
    /// that differ in a way that they don't show, and none is taken. One from another role is only a spare.
    pub fn claim(&mut self, wanted: &CertRequest, now: Timestamp, lead: Duration) -> Option<StoredCert> {
        let suitable = self.certificates.iter().enumerate().filter(|(_, certificate)| wanted.is_for(certificate));
        let (own, foreign): (Vec<_>, Vec<_>) = suitable.partition(|(_, found)| self.may_come_from(found, &wanted.path));
        let is_foreign = own.is_empty();
        let [(at, certificate)] = (if is_foreign { foreign } else { own })[..] else { return None };
        let (now, (from, until)) = (now.as_duration().unsigned_abs(), certificate.validity());
        let length = Certificate::term_of_span(until.saturating_sub(from));
        let grant = Grant {
            left: until.saturating_sub(now),
            length: length.min(wanted.ttl.unwrap_or(length)),
            renewable: false,
        };
        let is_too_long = wanted.ttl.is_some_and(|ttl| grant.left > ttl.saturating_add(SKEW));
        if from > now + SKEW || grant.left.is_zero() {
            return None;
        }
        let own = |key: &PemBlock| Some((key.clone(), key.public_key().filter(|(key, _)| certificate.is_for(key))?.1));
        // Ed25519 keys have no other form.
        let has_form =
            |(key, kind): &(PemBlock, &str)| wanted.pkcs8 == (key.label == "PRIVATE KEY") || *kind == "ed25519";
        let key = self.keys.iter().find_map(own);
        let is_spare = is_foreign
            || wanted.is_vague
            || is_too_long
            || grant.is_nearly_due(lead)
            || !key.as_ref().is_some_and(has_form);
        let certificate = if is_foreign { certificate.clone() } else { self.certificates.remove(at) };
        Some(StoredCert { chain: self.chain_of(&certificate), certificate, grant, is_spare, key })
    }

    fn may_come_from(&self, certificate: &Certificate, path: &str) -> bool {
        let mut notes = self.issue_paths.iter().filter(|(noted, _)| noted == certificate).peekable();
        notes.peek().is_none() || notes.any(|(_, paths)| paths.contains(path))
    }

    fn chain_of(&self, certificate: &Certificate) -> Vec<Certificate> {
        let issuer_of = |subject: &Certificate| {
            self.certificates.iter().find(|issuer| *issuer != subject && subject.is_issued_by(issuer))
        };
        std::iter::successors(issuer_of(certificate), |last| issuer_of(last)).take(LONGEST_CHAIN).cloned().collect()
    }
}

impl StoredCert {
    /// What Vault answered when it issued this.
    pub fn secret(&self, wanted: &CertRequest) -> Secret {
        let text = if wanted.is_der { PemBlock::base64 } else { PemBlock::text };
        let chain = self.chain.iter().filter(|issuer| !(wanted.without_roots && issuer.is_issued_by(issuer)));
        let chain: Vec<_> = chain.map(|issuer| text(&issuer.block)).collect();
        let (mut certificate, key) = (text(&self.certificate.block), self.key.as_ref().map(|(key, _)| text(key)));
        if wanted.is_bundle {
            certificate =
                key.iter().chain([&certificate]).chain(&chain).map(String::as_str).collect::<Vec<_>>().join("\n");
        }
        let fields: [(&str, Option<Value>); 8] = [
            ("certificate", Some(certificate.into())),
            ("private_key", key.map(Value::from)),
            ("private_key_type", self.key.as_ref().map(|(_, kind)| (*kind).into())),
            ("serial_number", Some(self.certificate.serial_number().into())),
            ("expiration", Some(self.certificate.validity().1.as_secs().into())),
            ("authority_key_id", self.certificate.authority_key_id().map(Value::from)),
            ("issuing_ca", self.chain.first().map(|issuer| text(&issuer.block).into())),
            ("ca_chain", (!chain.is_empty()).then(|| chain.into())),
        ];
        let data: Map<_, _> =
            fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect_sorted();
        Secret { data, ..Secret::default() }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, Issuer, KeyPair, date_time_ymd};

    use super::*;

    struct Issued {
        certificate: String,
        key: String,
        authority: String,
    }

    /// Good from the 1st of January to the 31st.
    fn issue(names: &[&str]) -> Issued {
        let (authority_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let authority = CertificateParams::default();
        let mut params = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        (params.not_before, params.not_after) = (date_time_ymd(2030, 1, 1), date_time_ymd(2030, 1, 31));
        params.serial_number = Some(0x80_0f.into());
        let certificate = params.signed_by(&key, &Issuer::from_params(&authority, &authority_key)).unwrap();
        let trimmed = |pem: String| pem.trim_end().to_owned();
        Issued {
            certificate: trimmed(certificate.pem()),
            key: trimmed(key.serialize_pem()),
            authority: trimmed(authority.self_signed(&authority_key).unwrap().pem()),
        }
    }

    fn wanted(arguments: &[(&str, &str)]) -> Option<CertRequest> {
        let usual = [("common_name", "web.test"), ("private_key_format", "pkcs8")];
        CertRequest::of(&Query::Write {
            path: "pki/issue/web".into(),
            data: usual.iter().chain(arguments).copied().collect(),
        })
    }

    fn claim(files: &[&str], arguments: &[(&str, &str)], day: &str) -> Option<Secret> {
        let mut stored = CertStore::default();
        files.iter().for_each(|text| stored.add(PemBlock::find(text), None));
        let (wanted, now) = (wanted(arguments)?, format!("{day}T00:00:00Z").parse().unwrap());
        let found = stored.claim(&wanted, now, Duration::from_secs(60))?;
        assert!(stored.claim(&wanted, now, Duration::ZERO).is_none(), "claimed twice");
        (!found.is_spare).then(|| found.secret(&wanted))
    }

    #[test]
    fn a_certificate_is_recovered_byte_for_byte_however_it_was_laid_out() {
        let Issued { certificate, key, authority } = issue(&["web.test"]);
        let quoted = format!("KEY={}\n", Value::from(key.as_str()));
        let indented = format!("cert: |\r\n  {}\r\n{authority}", certificate.replace('\n', "\r\n  "));
        let data = claim(&[&indented, &quoted, &certificate], &[], "2030-01-10").unwrap().data;
        assert_eq!([&data["certificate"], &data["private_key"], &data["issuing_ca"]], [&certificate, &key, &authority]);
        assert_eq!((&data["serial_number"], &data["ca_chain"]), (&"80:0f".into(), &vec![authority].into()));
    }

    #[test]
    fn one_in_der_or_in_base64_is_recovered_in_the_form_that_is_asked_for() {
        let Issued { certificate, key, .. } = issue(&["web.test"]);
        let der = |pem: &str| pem.lines().filter(|line| !line.starts_with('-')).collect::<String>();
        let file = format!("CERT={}\nKEY=\"{}\"\n", der(&certificate), der(&key));
        let data = claim(&[&file], &[("format", "der")], "2030-01-10").unwrap().data;
        assert_eq!([&data["certificate"], &data["private_key"]], [&der(&certificate), &der(&key)]);
        let encoded =
            [&certificate, &key].map(|pem| format!("tls: {}\n", data_encoding::BASE64.encode(pem.as_bytes())));
        assert_eq!(claim(&[&encoded.concat()], &[], "2030-01-10").unwrap().data["private_key"], key);
    }

    #[test]
    fn one_that_was_issued_for_another_role_is_only_a_spare() {
        let (web, other) = (issue(&["web.test"]), issue(&["web.test"]));
        let (wanted, now) = (wanted(&[]).unwrap(), "2030-01-10T00:00:00Z".parse().unwrap());
        let mut stored = CertStore::default();
        for (issued, path, is_spare) in [(&other, "pki/issue/other", true), (&web, "pki/issue/web", false)] {
            let blocks = PemBlock::find(&format!("{}\n{}", issued.certificate, issued.key));
            stored.add(blocks, Some(&[path.to_owned()].into()));
            let found = stored.claim(&wanted, now, Duration::ZERO).unwrap();
            assert_eq!((found.certificate.block.text(), found.is_spare), (issued.certificate.clone(), is_spare));
        }
    }

    #[test]
    fn one_that_is_expired_nearly_due_or_not_yet_valid_is_not_reused() {
        let Issued { certificate, key, .. } = issue(&["web.test"]);
        for (day, reused) in [("2029-12-30", false), ("2030-01-20", true), ("2030-01-25", false), ("2030-02-01", false)]
        {
            assert_eq!(claim(&[&certificate, &key], &[], day).is_some(), reused, "{day}");
        }
    }

    #[test]
    fn one_for_other_arguments_is_not_reused() {
        let Issued { certificate, key, .. } = issue(&["web.test", "www.test", "10.0.0.1"]);
        let reused = |change: (&str, &str)| {
            let arguments = [("alt_names", " WWW.test"), ("ip_sans", "10.0.0.1"), ("ttl", "30d"), change];
            claim(&[&certificate, &key], &arguments, "2030-01-10").is_some()
        };
        assert!(reused(("format", "pem")) && reused(("alt_names", "www.test,web.test")));
        let changes = [
            ("common_name", "www.test"),
            ("alt_names", ""),
            ("alt_names", "www.test,more.test"),
            ("ip_sans", "10.0.0.2"),
            ("uri_sans", "spiffe://web"),
            ("exclude_cn_from_sans", "true"),
            ("ttl", "24h"),
            ("private_key_format", ""),
            ("other_sans", "1.2.3;UTF8:x"),
        ];
        for change in changes {
            assert!(!reused(change), "{change:?}");
        }
    }

    #[test]
    fn one_without_its_own_key_or_with_a_twin_is_not_reused() {
        let (one, other) = (issue(&["web.test"]), issue(&["web.test"]));
        let cut_key = one.key.replacen('M', "", 1);
        for files in [&[&*one.certificate][..], &[&one.certificate, &other.key], &[&one.certificate, &cut_key]] {
            assert!(claim(files, &[], "2030-01-10").is_none());
        }
        assert!(claim(&[&one.certificate, &one.key, &other.certificate, &other.key], &[], "2030-01-10").is_none());
    }
}
