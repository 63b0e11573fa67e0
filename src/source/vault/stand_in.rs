//! What a dry run has in place of an answer that it could get only by changing Vault: the result of a write, or new
//! credentials. It has the fields of the real one, so that templates render.

use data_encoding::BASE64;
use serde_json::{Map, Value, json};

use super::error::{VaultError, VaultErrorKind};
use super::mount::{Mount, SecretsEngine};
use crate::model::CollectSorted;
use crate::model::mask::STAND_IN;
use crate::model::vault::{Query, Secret};

/// By a part of the path.
const WRITES: [(&str, &str); 10] = [
    ("issue", "certificate private_key private_key_type issuing_ca ca_chain serial_number expiration signed_key"),
    ("sign", "certificate issuing_ca ca_chain serial_number expiration signed_key signature"),
    ("encrypt", "ciphertext"),
    ("rewrap", "ciphertext"),
    ("decrypt", "plaintext"),
    ("datakey", "plaintext ciphertext"),
    ("hmac", "hmac"),
    ("hash", "sum"),
    ("random", "random_bytes"),
    ("secret-id", "secret_id secret_id_accessor"),
];

/// The engines that make a new credential for each request to `creds` or `sts`.
const CREDENTIALS: [(&str, &str); 10] = [
    ("database", "username password"),
    ("rabbitmq", "username password"),
    ("ldap", "username password"),
    ("openldap", "username password"),
    ("aws", "access_key secret_key security_token session_token"),
    ("azure", "client_id client_secret"),
    ("consul", "token accessor"),
    ("nomad", "secret_id accessor_id"),
    ("kubernetes", "service_account_name service_account_namespace service_account_token"),
    ("terraform", "token token_id"),
];

/// `None` for a query that may be asked as it is. A lease that it gives all the same is revoked at the end.
pub fn of(query: &Query, mount: Option<&Mount>) -> Result<Option<Secret>, VaultError> {
    let path = query.path();
    let has_part = |wanted: &str| path.split('/').skip(1).any(|part| part == wanted);
    let of_engine = CREDENTIALS.iter().find(|(kind, _)| mount.is_some_and(|mount| mount.kind == *kind));
    let fields = match of_engine {
        _ if matches!(query, Query::List { .. }) => return Ok(None),
        Some((_, fields)) if has_part("creds") || has_part("sts") => fields,
        _ if matches!(query, Query::Read { .. }) => return Ok(None),
        _ if mount.is_some_and(|mount| mount.engine != SecretsEngine::Other) => "version created_time",
        _ if path.starts_with("auth/") && !has_part("secret-id") => {
            let auth = with_stand_ins("client_token accessor");
            return Ok(Some(Secret { auth: Some(auth), ..Secret::default() }));
        }
        _ => WRITES.iter().find(|(part, _)| has_part(part)).map(|(_, fields)| *fields).ok_or_else(|| {
            let cause =
                "a dry run makes no write to Vault, and can't tell what this one gives; put it in a --data file";
            VaultError::new(VaultErrorKind::Invalid, cause)
        })?,
    };
    Ok(Some(Secret { data: with_stand_ins(fields), ..Secret::default() }))
}

fn with_stand_ins(fields: &str) -> Map<String, Value> {
    let value = |name| match name {
        "ca_chain" => json!([STAND_IN]),
        "expiration" | "version" => json!(0),
        "plaintext" | "random_bytes" => BASE64.encode(STAND_IN.as_bytes()).into(),
        _ => STAND_IN.into(),
    };
    fields.split(' ').map(|name| (name.to_owned(), value(name))).collect_sorted()
}
