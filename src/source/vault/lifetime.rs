//! What a secret says about how long it is good for.

use std::time::Duration;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::certificate::Certificate;
use super::ttl::{self, Grant};
use crate::config::Token;
use crate::model::vault::{Query, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Renewable {
    /// A lease's ID is kept like a token: it is enough to renew or revoke it.
    Lease(Token),
    Token(Token),
}

/// Fields that show `ttl` to be the time until the next rotation.
const ROTATION_MARKS: [&str; 3] = ["rotation_period", "rotation_schedule", "last_vault_rotation"];
/// Fields that hold a token. Each read that gives one, with its life, has made a new one.
const TOKENS: [&str; 4] = ["token", "access_token", "id_token", "jwt"];
/// Other fields that show the result of a write to be a credential, and not the settings that were written.
const CREDENTIALS: [&str; 7] = ["secret_id", "password", "secret", "secret_key", "client_secret", "api_key", "key"];
/// Fields that give a credential's life in seconds, and those that give its end.
const LIVES: [&str; 4] = ["secret_id_ttl", "token_ttl", "expires_in", "ttl"];
const ENDS: [&str; 8] = [
    "expires_at_seconds",
    "expires_at",
    "expires_on",
    "expire_time",
    "expiration",
    "expiration_time",
    "expiry",
    "not_after",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// It changes when someone changes it. Vault may advise a shorter time between reads.
    Static { advised: Option<Duration> },
    /// Vault changes it after this long.
    Rotating(Duration),
    /// It was made for this request, and stops working.
    Expiring { grant: Grant, renew: Option<Renewable>, dies_with_token: bool },
    /// The result of a write that names no end.
    Lasting,
}

impl Lifetime {
    pub const STATIC: Self = Self::Static { advised: None };
    /// It holds for as long as the token that asked.
    pub const OF_OWN_TOKEN: Self = Self::Expiring {
        grant: Grant { left: ttl::LONGEST, length: ttl::LONGEST, renewable: false },
        renew: None,
        dies_with_token: true,
    };

    /// `is_stored`: the secret is from a key-value store, whose fields are the user's and mean nothing to us.
    pub fn of(query: &Query, secret: &Secret, is_stored: bool, now: Timestamp) -> Self {
        let fixed = |left| Self::fixed(Grant::new(left, false));
        let lease = Some(Duration::from_secs(secret.lease_duration)).filter(|length| !length.is_zero());
        let data = &secret.data;
        if let (Some(length), false) = (lease, secret.lease_id.is_empty()) {
            let renew = Some(Renewable::Lease(Token::new(&secret.lease_id)));
            // No renewal of the lease moves an end that the credential has of its own.
            let own_end = stated_end(data, now).filter(|left| *left < length - length / 10);
            let grant = own_end.map_or(Grant::new(length, secret.renewable), |left| Grant::new(left, false));
            return Self::Expiring { grant, renew, dies_with_token: true };
        }
        let holds = |names: &[&str]| names.iter().any(|name| data.get(*name).is_some_and(Value::is_string));
        match query {
            _ if query.reads_own_token() => Self::OF_OWN_TOKEN,
            Query::Write { .. } if is_stored => Self::Lasting,
            Query::Write { .. } => match &secret.auth {
                Some(auth) => Self::of_token(auth),
                None => (secret.wrap_info.as_ref().and_then(|info| seconds(info, "ttl")))
                    .or_else(|| certificate_life(data, now))
                    .or_else(|| ssh_certificate_life(data, now))
                    .or_else(|| stated_life(data, now).filter(|_| holds(&TOKENS) || holds(&CREDENTIALS)))
                    .or(lease)
                    .map_or(Self::Lasting, fixed),
            },
            _ if is_stored => Self::Static { advised: lease },
            _ if rotates(data) => Self::Rotating(seconds(data, "ttl").unwrap_or_default()),
            // Identity tokens and cloud access tokens have no lease, yet each read makes a new one.
            // KV v1 gives a duration with no lease, even where the token may not ask what is mounted.
            _ if holds(&TOKENS) && lease.is_none() => stated_life(data, now).map_or(Self::STATIC, fixed),
            _ => Self::Static { advised: lease },
        }
    }

    /// For something that can't be renewed, and that no token holds up.
    pub fn fixed(grant: Grant) -> Self {
        Self::Expiring { grant, renew: None, dies_with_token: false }
    }

    fn of_token(auth: &Map<String, Value>) -> Self {
        let is = |name| auth.get(name) == Some(&Value::Bool(true));
        let renew = auth.get("client_token").and_then(Value::as_str).map(|token| Renewable::Token(Token::new(token)));
        grant_of(auth).map_or(Self::Lasting, |grant| Self::Expiring { grant, renew, dies_with_token: !is("orphan") })
    }
}

/// The `lease_duration` and `renewable` of a response, or of its `auth`.
pub fn grant_of(fields: &Map<String, Value>) -> Option<Grant> {
    let renewable = fields.get("renewable") == Some(&Value::Bool(true));
    seconds(fields, "lease_duration").map(|length| Grant::new(length, renewable))
}

/// Whether a second read tells nothing new. Its request ID always differs, and so may a countdown.
pub fn is_same(old: &Secret, new: &Secret, lifetime: &Lifetime) -> bool {
    let counts_down = matches!(lifetime, Lifetime::Rotating(_));
    let matters = |(name, _): &(&String, &Value)| !(counts_down && *name == "ttl");
    old.data.iter().filter(matters).eq(new.data.iter().filter(matters))
        && (old.versioned, &old.lease_id, &old.auth, &old.wrap_info)
            == (new.versioned, &new.lease_id, &new.auth, &new.wrap_info)
}

/// Whether `new` was written before `old`, so that it comes from a node that lags, or from a restored backup.
pub fn is_older(new: &Secret, old: &Secret) -> bool {
    let written = |secret: &Secret| {
        let time = match secret.data.get("metadata").filter(|_| secret.versioned) {
            Some(metadata) => &metadata["created_time"],
            None => secret.data.get("last_vault_rotation")?,
        };
        time.as_str()?.parse::<Timestamp>().ok()
    };
    let version = |secret: &Secret| secret.data.get("metadata").filter(|_| secret.versioned)?["version"].as_u64();
    // A secret that was destroyed and made again starts at version 1, and the clocks of two nodes may differ.
    match (written(new).zip(written(old)), version(new).zip(version(old))) {
        (times, Some((new, old))) => new < old && times.is_none_or(|(new, old)| new <= old),
        (times, None) => times.is_some_and(|(new, old)| new < old),
    }
}

/// Whether it is a certificate that Vault has cut short, at the end of its CA.
pub fn ends_with_issuer(secret: &Secret) -> bool {
    let end = |field| Some(Certificate::find(secret.data.get(field)?.as_str()?).first()?.validity().1);
    let is_issued =
        secret.data.contains_key("serial_number") && secret.data.get("certificate") != secret.data.get("issuing_ca");
    is_issued && end("certificate").is_some_and(|own| end("issuing_ca") == Some(own))
}

/// The life that a credential's fields give it.
fn stated_life(data: &Map<String, Value>, now: Timestamp) -> Option<Duration> {
    let spelled = |name: &str| ttl::parse_duration(data.get(name)?.as_str()?);
    // A span holds even if this host's clock is wrong.
    let span = LIVES.iter().find_map(|name| seconds(data, name).or_else(|| spelled(name)));
    let claimed = || TOKENS.iter().find_map(|name| left_until(&jwt_claims(data.get(*name)?.as_str()?)?["exp"], now));
    span.or_else(|| stated_end(data, now)).or_else(claimed)
}

fn stated_end(data: &Map<String, Value>, now: Timestamp) -> Option<Duration> {
    ENDS.iter().find_map(|name| left_until(data.get(*name)?, now))
}

/// `end` is in Unix seconds or RFC 3339. One that has passed, such as Go's zero time, stands for none.
fn left_until(end: &Value, now: Timestamp) -> Option<Duration> {
    let end = match end.as_i64().or_else(|| end.as_str()?.parse().ok()) {
        Some(second) => Timestamp::from_second(second).ok()?,
        None => end.as_str()?.parse().ok()?,
    };
    Duration::try_from(end.duration_since(now)).ok().filter(|left| !left.is_zero())
}

fn jwt_claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64URL_NOPAD.decode(token.split('.').nth(1)?.as_bytes()).ok()?).ok()
}

fn rotates(data: &Map<String, Value>) -> bool {
    data.get("ttl").is_some_and(Value::is_number) && ROTATION_MARKS.iter().any(|mark| data.contains_key(*mark))
}

/// A field that holds a positive number of seconds.
pub fn seconds(fields: &Map<String, Value>, name: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(fields.get(name)?.as_f64()?).ok().filter(|time| !time.is_zero())
}

fn certificate_life(data: &Map<String, Value>, now: Timestamp) -> Option<Duration> {
    match Certificate::find(data.get("certificate")?.as_str()?).into_iter().next() {
        Some(certificate) => Some(life(certificate.validity(), now)),
        None => Some(life((Duration::ZERO, seconds(data, "expiration")?), now)),
    }
}

/// Reads the validity out of OpenSSH's certificate format.
fn ssh_certificate_life(data: &Map<String, Value>, now: Timestamp) -> Option<Duration> {
    fn skip_strings(mut bytes: &[u8], count: usize) -> Option<&[u8]> {
        for _ in 0..count {
            let (length, rest) = bytes.split_first_chunk()?;
            bytes = rest.get(u32::from_be_bytes(*length) as usize..)?;
        }
        Some(bytes)
    }
    let mut words = data.get("signed_key")?.as_str()?.split_whitespace();
    let (kind, bytes) = (words.next()?, BASE64.decode(words.next()?.as_bytes()).ok()?);
    let key_fields = match kind {
        _ if kind.starts_with("ssh-ed25519") => 1,
        _ if kind.starts_with("sk-ecdsa") => 3,
        _ if kind.starts_with("ssh-dss") => 4,
        _ => 2,
    };
    // The type, a nonce and the key; a serial and a kind; the key's ID and the principals.
    let rest = skip_strings(skip_strings(&bytes, 2 + key_fields)?.get(8 + 4..)?, 2)?;
    let (from, rest) = rest.split_first_chunk()?;
    let time = |bytes: &[u8; 8]| Duration::from_secs(u64::from_be_bytes(*bytes));
    Some(life((time(from), time(rest.first_chunk()?)), now))
}

/// What is left of a new certificate, given its start and end in Unix time.
fn life((from, until): (Duration, Duration), now: Timestamp) -> Duration {
    let left = until.saturating_sub(now.as_duration().unsigned_abs());
    // If this host's clock is far from Vault's, the certificate's own span is the better guide.
    let span = until.saturating_sub(from);
    if left.is_zero() || left > span { Certificate::term_of_span(span) } else { left }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn secret(fields: Value) -> Secret {
        serde_json::from_value(fields).unwrap()
    }

    fn of_read(fields: Value, is_stored: bool) -> Lifetime {
        let query = Query::Read { path: "a".into(), params: Default::default() };
        Lifetime::of(&query, &secret(fields), is_stored, Timestamp::from_second(NOW).unwrap())
    }

    fn of_write(fields: Value) -> Lifetime {
        let query = Query::Write { path: "a".into(), data: Default::default() };
        Lifetime::of(&query, &secret(fields), false, Timestamp::from_second(NOW).unwrap())
    }

    fn fixed(seconds: u64) -> Lifetime {
        Lifetime::fixed(Grant::new(Duration::from_secs(seconds), false))
    }

    #[test]
    fn a_stored_secret_is_static_whatever_its_fields_are_called() {
        let fields = json!({"data": {"ttl": 5, "rotation_period": 9, "token": "t"}});
        assert_eq!(of_read(fields.clone(), true), Lifetime::STATIC);
        assert_eq!(of_read(fields, false), Lifetime::Rotating(Duration::from_secs(5)));
    }

    #[test]
    fn what_is_made_without_a_lease_still_expires() {
        assert_eq!(of_read(json!({"data": {"token": "t", "client_id": "c", "ttl": 600}}), false), fixed(600));
        assert_eq!(of_write(json!({"data": {"certificate": "DER", "expiration": NOW + 70}})), fixed(70));
        assert_eq!(of_write(json!({"data": {"secret_id": "s", "secret_id_ttl": 30}})), fixed(30));
        assert_eq!(of_write(json!({"wrap_info": {"ttl": 20}})), fixed(20));
        assert_eq!(of_write(json!({"data": {"ciphertext": "c", "secret_id_ttl": 0}})), Lifetime::Lasting);
    }

    #[test]
    fn a_life_that_is_given_only_in_the_data_counts_where_there_is_a_credential() {
        let end = Timestamp::from_second(NOW + 90).unwrap().to_string();
        let jwt = format!("e30.{}.c2ln", BASE64URL_NOPAD.encode(json!({"exp": NOW + 90}).to_string().as_bytes()));
        for data in [
            json!({"token": "t", "expires_at": end}),
            json!({"token": "t", "expires_at_seconds": NOW + 90}),
            json!({"access_token": "t", "expires_on": (NOW + 90).to_string()}),
            json!({"access_token": "t", "expires_in": 90}),
            json!({"token": "t", "ttl": "1m30s"}),
            json!({"jwt": jwt}),
        ] {
            assert_eq!(
                [of_read(json!({"data": data}), false), of_write(json!({"data": data}))],
                [fixed(90), fixed(90)]
            );
            assert_eq!(of_read(json!({"data": data}), true), Lifetime::STATIC);
        }
        assert_eq!(of_write(json!({"data": {"password": "p", "expiration": end}})), fixed(90));
        for data in [json!({"key_type": "ec", "ttl": 90}), json!({"token": "t", "expire_time": "0001-01-01T00:00:00Z"})]
        {
            assert_eq!(of_write(json!({"data": data})), Lifetime::Lasting);
        }
        let leased = json!({"lease_id": "l", "lease_duration": 3600, "renewable": true, "data": {"expires_at": end}});
        let Lifetime::Expiring { grant, .. } = of_read(leased, false) else { panic!("no lease") };
        assert_eq!(grant, Grant::new(Duration::from_secs(90), false));
    }

    #[test]
    fn a_lower_version_is_older_unless_the_secret_was_made_again() {
        let at = |version: u64, hour: u64| {
            let metadata = json!({"version": version, "created_time": format!("2030-01-01T0{hour}:00:00.5Z")});
            secret(json!({"versioned": true, "data": {"data": {}, "metadata": metadata}}))
        };
        assert!(is_older(&at(4, 1), &at(5, 2)));
        assert!(!is_older(&at(1, 3), &at(5, 2)) && !is_older(&at(6, 1), &at(5, 2)) && !is_older(&at(5, 2), &at(5, 2)));
        let rotated =
            |hour: u64| secret(json!({"data": {"last_vault_rotation": format!("2030-01-01T0{hour}:00:00Z")}}));
        assert!(is_older(&rotated(1), &rotated(2)) && !is_older(&rotated(2), &rotated(1)));
    }

    #[test]
    fn an_ssh_certificate_lasts_as_it_says() {
        let string = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        let kind = "ssh-rsa-cert-v01@openssh.com";
        let mut bytes = [kind, "nonce", "e", "n"].map(string).concat();
        bytes.extend([0; 12].into_iter().chain(["id", "me"].map(string).concat()));
        bytes.extend([NOW - 30, NOW + 900].map(i64::to_be_bytes).concat());
        let of = |bytes: &[u8]| of_write(json!({"data": {"signed_key": format!("{kind} {}\n", BASE64.encode(bytes))}}));
        assert_eq!(of(&bytes), fixed(900));
        assert!((0..bytes.len()).all(|cut| of(&bytes[..cut]) == Lifetime::Lasting));
    }

    #[test]
    fn a_wrong_clock_does_not_make_a_new_certificate_due() {
        let validity = (Duration::from_secs(1000), Duration::from_secs(4630));
        for now in [0, 100_000] {
            assert_eq!(life(validity, Timestamp::from_second(now).unwrap()), Duration::from_secs(3600));
        }
    }

    #[test]
    fn a_ttl_is_news_only_where_it_is_no_countdown() {
        let read = |id: &str, ttl: u64| secret(json!({"request_id": id, "data": {"password": "p", "ttl": ttl}}));
        assert!(is_same(&read("a", 9), &read("b", 9), &Lifetime::STATIC));
        assert!(!is_same(&read("a", 9), &read("b", 8), &Lifetime::STATIC));
        assert!(is_same(&read("a", 9), &read("b", 8), &Lifetime::Rotating(Duration::ZERO)));
    }
}
