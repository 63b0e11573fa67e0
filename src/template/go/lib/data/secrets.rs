//! Vault's secrets and certificates.

use serde_json::Value as Json;

use super::documents::{int, string_map, strings, text, time};
use crate::model::mask::STAND_IN;
use crate::model::vault::Secret;
use crate::template::Host;
use crate::template::go::lang::value::record;
use crate::template::go::lang::{Args, List, Map, Object, Result, Value};

pub fn secret(secret: &Secret) -> Value {
    let auth = secret.auth.clone().map(Json::Object).map_or(Value::NilPointer("*dependency.SecretAuth"), |auth| {
        Value::from(record!("*dependency.SecretAuth" {
            ClientToken: text(&auth["client_token"]),
            Accessor: text(&auth["accessor"]),
            Policies: strings(&auth["policies"]).or_nil(),
            Metadata: string_map(&auth["metadata"]).or_nil(),
            LeaseDuration: int(&auth["lease_duration"]),
            Renewable: auth["renewable"] == true,
        }))
    });
    let wrap =
        secret.wrap_info.clone().map(Json::Object).map_or(Value::NilPointer("*dependency.SecretWrapInfo"), |wrap| {
            Value::from(record!("*dependency.SecretWrapInfo" {
                Token: text(&wrap["token"]),
                TTL: int(&wrap["ttl"]),
                CreationTime: time(&wrap["creation_time"]),
                WrappedAccessor: text(&wrap["wrapped_accessor"]),
            }))
        });
    Value::from(record!("*dependency.Secret" {
        RequestID: &secret.request_id,
        LeaseID: &secret.lease_id,
        LeaseDuration: Value::int(secret.lease_duration as i64),
        Renewable: secret.renewable,
        Data: object(&secret.data).or_nil(),
        Warnings: List::strings(&secret.warnings).or_nil(),
        Auth: auth,
        WrapInfo: wrap,
    }))
}

fn object(fields: &serde_json::Map<String, Json>) -> Map {
    Map::new(fields.iter().map(|(name, field)| (name, value(field))))
}

/// The recursion is bounded, as the JSON parser refuses deep nesting.
fn value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => Value::Number(number.to_string().into()),
        Json::String(text) => text.into(),
        Json::Array(items) => List::new(items.iter().map(value)).into(),
        Json::Object(fields) => object(fields).into(),
    }
}

/// What `pkiCert` gives.
pub fn certificate(secret: &Secret) -> Value {
    let field = |name: &str| secret.data.get(name).unwrap_or(&Json::Null);
    if field("certificate") == STAND_IN {
        let [cert, key, authority] = [STAND_IN; 3].map(str::to_owned);
        return Value::object(Certificate { cert, key, chain: vec![authority] });
    }
    let mut chain: Vec<String> = Vec::new();
    for authority in [field("issuing_ca")].into_iter().chain(field("ca_chain").as_array().into_iter().flatten()) {
        chain.extend(pem_blocks(authority).filter(|block| !chain.contains(block)).collect::<Vec<_>>());
    }
    let is_key = |block: &String| block.lines().next().is_some_and(|line| line.contains("PRIVATE KEY"));
    // In the format pem_bundle, the field `certificate` holds the key too.
    let blocks = || pem_blocks(field("certificate")).chain(pem_blocks(field("private_key")));
    let (cert, key) = (blocks().find(|block| !is_key(block)), blocks().find(is_key));
    Value::object(Certificate { cert: cert.unwrap_or_default(), key: key.unwrap_or_default(), chain })
}

/// Each ends in a newline, which Vault leaves out.
fn pem_blocks(json: &Json) -> impl Iterator<Item = String> {
    text(json).split("-----BEGIN ").skip(1).map(|block| format!("-----BEGIN {}\n", block.trim_end()))
}

#[derive(Clone)]
struct Certificate {
    cert: String,
    key: String,
    chain: Vec<String>,
}

impl Object for Certificate {
    fn type_name(&self) -> &'static str {
        "dependency.PemEncoded"
    }

    fn fields(&self) -> &'static [&'static str] {
        &["Cert", "Key", "CA", "CAChain"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        Some(match name {
            "Cert" => Value::str(&self.cert),
            "Key" => Value::str(&self.key),
            "CA" => self.chain.first().map_or(Value::EMPTY, Value::str),
            "CAChain" => List::strings(&self.chain).or_nil().into(),
            _ => return None,
        })
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        Some(match name {
            "Data" => args.exactly(0).map(|_| Value::object(self.clone())),
            "CaChainContains" => args
                .exactly(1)
                .and_then(|args| args.text(0))
                .map(|pem| self.chain.iter().any(|known| *known == pem).into()),
            _ => return None,
        })
    }
}
