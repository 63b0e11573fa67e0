//! The functions that give keys and certificates.

use std::net::IpAddr;

use der::{AnyRef, Decode};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use super::keys::{KeyKind, Signer};
use super::x509::{self, Authority, Request};
use crate::model::Secrecy;
use crate::template::go::lang::key_cache::{Pair, digest};
use crate::template::go::lang::value::record;
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Str, Value};
use crate::template::go::lib::codec::base64::{self, STANDARD};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_buildCustomCert", 2, existing),
    Function::new("sprig_genPrivateKey", 1, private_key),
    Function::new("sprig_genCA", 2, |context, args| certificate(context, args, Role::Authority)),
    Function::new("sprig_genCAWithKey", 3, |context, args| certificate(context, args, Role::Authority)),
    Function::new("sprig_genSelfSignedCert", 4, |context, args| certificate(context, args, Role::SelfSigned)),
    Function::new("sprig_genSelfSignedCertWithKey", 5, |context, args| certificate(context, args, Role::SelfSigned)),
    Function::new("sprig_genSignedCert", 5, |context, args| certificate(context, args, Role::Signed)),
    Function::new("sprig_genSignedCertWithKey", 6, |context, args| certificate(context, args, Role::Signed)),
];

const FOR_CERTIFICATES: KeyKind = KeyKind::Rsa { bits: 2048 };
const DAY: i64 = 24 * 60 * 60;

/// Primes are slow to find. These charges allow a render some 10, 50 and 1,000 calls.
fn steps(kind: Option<KeyKind>) -> usize {
    match kind {
        Some(KeyKind::Rsa { bits: 4096.. } | KeyKind::Dsa) => 4_900_000,
        Some(KeyKind::Rsa { .. }) => 990_000,
        _ => 49_000,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Authority,
    SelfSigned,
    Signed,
}

fn existing(_: &mut Context, args: Args) -> Result<Value> {
    let (certificate, key) = (base64::decode(args.str(0)?, &STANDARD)?, base64::decode(args.str(1)?, &STANDARD)?);
    if x509::read(&certificate).is_none() {
        return Err(GoFault::new("argument 1 holds no PEM certificate"));
    }
    if !PrivateKeyDer::from_pem_slice(&key).is_ok_and(|der| AnyRef::from_der(der.secret_der()).is_ok()) {
        return Err(GoFault::new("argument 2 holds no PEM private key"));
    }
    Ok(record!("sprig.certificate" { Cert: certificate, Key: key }).into())
}

fn private_key(context: &mut Context, args: Args) -> Result<Value> {
    let name = args.str(0)?;
    let Some(kind) = KeyKind::named(name) else { return Ok([b"Unknown type ", &**name].concat().into()) };
    context.spend(steps(Some(kind)))?;
    let make = || Ok(Pair { certificate: String::new(), key: generate(kind)?, stale_at: None });
    Ok(cached(context, &[name], make)?.key.into())
}

/// The arguments are a name, two lists unless it is an authority, the days, any authority, and perhaps a key.
fn certificate(context: &mut Context, args: Args, role: Role) -> Result<Value> {
    let is_authority = role == Role::Authority;
    let (days_at, key_at) = if is_authority { (1, 2) } else { (3, 4 + usize::from(role == Role::Signed)) };
    let (days, now) = (args.int(days_at)?, context.pass.now().as_second());
    let term = days.saturating_mul(DAY);
    let validity = x509::validity(now, now.saturating_add(term));
    let request = Request {
        common_name: args.text(0)?.into_owned(),
        addresses: if is_authority { Vec::new() } else { addresses(args, 1)? },
        hosts: if is_authority { Vec::new() } else { hosts(args, 2)? },
        is_authority,
        validity: validity.ok_or_else(|| GoFault::new("the certificate must end between the years 1970 and 9999"))?,
    };
    let issuer = (role == Role::Signed).then(|| parts(args, 4)).transpose()?;
    let given_key = (args.len() > key_at).then(|| args.text(key_at)).transpose()?;
    context.spend(steps(given_key.is_none().then_some(FOR_CERTIFICATES)))?;

    let asked =
        format!("{:?}", (role as u8, &request.common_name, &request.addresses, &request.hosts, days, &given_key));
    let issuer_parts = issuer.iter().flatten().map(|part| &**part);
    let arguments: Vec<_> = issuer_parts.chain([asked.as_bytes()]).collect();
    let Pair { certificate, key, .. } = cached(context, &arguments, || {
        let authority = issuer.as_ref().map(authority).transpose()?;
        let key = given_key.map_or_else(|| generate(FOR_CERTIFICATES), |key| Ok(key.into_owned()))?;
        let signer = Signer::read(key.as_bytes());
        let signer =
            signer.ok_or_else(|| GoFault::new(format!("argument {} must be {}", key_at + 1, Signer::KINDS)))?;
        let certificate = x509::issue(&request, &signer, authority.as_ref());
        let certificate = certificate.ok_or_else(|| GoFault::new("no certificate can be made of these arguments"))?;
        Ok(Pair { certificate, key, stale_at: (days > 0).then_some(now + term / 2) })
    })?;
    Ok(record!("sprig.certificate" { Cert: certificate, Key: key }).into())
}

fn cached(context: &mut Context, arguments: &[&[u8]], make: impl FnOnce() -> Result<Pair>) -> Result<Pair> {
    let path = context.call_path.describe()?;
    let call = digest(path.iter().map(|part| &**part).chain(arguments.iter().copied()));
    let now = context.pass.now().as_second();
    let pair = context.keys().get(call, now, make)?;
    context.pass.raise_secrecy(Secrecy::Secret);
    Ok(pair)
}

fn generate(kind: KeyKind) -> Result<String> {
    kind.generate().ok_or_else(|| GoFault::new("the system gives no randomness for a key"))
}

fn addresses(args: Args, index: usize) -> Result<Vec<IpAddr>> {
    let parse = |text: &Str| text.text().parse().map(|address: IpAddr| address.to_canonical());
    let wrong = |text: &Str| GoFault::new(format!("argument {} must list IP addresses", index + 1)).detail(text.text());
    args.strings(index)?.iter().map(|text| parse(text).map_err(|_| wrong(text))).collect()
}

fn hosts(args: Args, index: usize) -> Result<Vec<String>> {
    let wrong =
        |text: &Str| GoFault::new(format!("argument {} must list names in ASCII", index + 1)).detail(text.text());
    let read = |text: &Str| if text.is_ascii() { Ok(text.text().into_owned()) } else { Err(wrong(text)) };
    args.strings(index)?.iter().map(read).collect()
}

/// The certificate and the key of a `sprig.certificate`.
fn parts(args: Args, index: usize) -> Result<[Str; 2]> {
    let part = |name: &str| match args.get(index)? {
        Value::Object(object) if object.type_name() == "sprig.certificate" => object.field(name)?.as_str().cloned(),
        _ => None,
    };
    let parts = part("Cert").zip(part("Key"));
    parts.map(Into::into).ok_or_else(|| args.wrong(index, "what sprig_genCA or sprig_buildCustomCert gives"))
}

fn authority([certificate, key]: &[Str; 2]) -> Result<Authority> {
    let key = Signer::read(key).ok_or_else(|| GoFault::new(format!("the CA's key must be {}", Signer::KINDS)))?;
    let certificate =
        x509::read(certificate).filter(|it| *it.tbs_certificate().subject_public_key_info() == key.public);
    Ok(Authority {
        certificate: certificate.ok_or_else(|| GoFault::new("the CA's key is not its certificate's"))?,
        key,
    })
}
