//! Why a request failed. Vault's own text may quote what was sent, so it enters a cause only through `reason`.

use serde_json::Value;

use super::reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VaultErrorKind {
    /// Nothing can be had from Vault just now.
    Down,
    /// This request failed, and may succeed later.
    Failed,
    Denied,
    /// The token has expired or was revoked.
    BadToken,
    /// The request, or a credential of ours, is at fault.
    Rejected,
    /// The query itself is at fault, so that no later try can succeed.
    Invalid,
    /// A password, secret ID or wrapper is wrong. A few more tries would lock everyone out of its role.
    BadCredential,
    /// The lease has expired or was revoked.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VaultError {
    pub kind: VaultErrorKind,
    pub cause: String,
}

/// What a phrase in a refusal means.
const REASONS: [(&str, &str); 21] = [
    ("unknown role", "there is no such role"),
    ("could not be found", "there is no such role"),
    ("missing role", "a role must be named"),
    ("not allowed by this role", "the role does not allow one of the names"),
    ("is not an allowed role", "the database connection does not allow this role"),
    ("beyond the expiration of the CA", "the certificate would outlive its CA"),
    ("common_name field is required", "common_name must be given"),
    ("invalid role or secret ID", "the role ID or the secret ID is wrong"),
    ("invalid role ID", "the role ID is wrong"),
    ("invalid secret id", "the secret ID is wrong"),
    ("invalid username or password", "the user name or the password is wrong"),
    ("ldap operation failed", "the directory refused the login"),
    ("token is expired", "the JWT has expired"),
    ("not yet valid", "the JWT is not valid yet; check the clocks"),
    ("audience", "the JWT's audience does not suit the role"),
    ("error verifying token signature", "the JWT's signature is not trusted"),
    ("error validating", "the JWT does not suit the role"),
    ("wrapping token is not valid", "the wrapping token has expired or was already used"),
    ("no handler for route", "nothing is mounted at this path"),
    ("unsupported path", "the engine has no such path"),
    ("unsupported operation", "the path does not take this kind of request"),
];

const BAD_CREDENTIALS: [&str; 7] = [
    "invalid role or secret ID",
    "invalid role ID",
    "invalid secret id",
    "invalid secret_id",
    "invalid username or password",
    "ldap operation failed",
    "wrapping token is not valid",
];
/// Rejections that end when someone sets up what the query names.
const NOT_SET_UP: [&str; 4] = ["unknown role", "not be found", "not found", "is not an allowed role"];

impl VaultError {
    pub fn new(kind: VaultErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into() }
    }

    pub fn garbled() -> Self {
        Self::new(VaultErrorKind::Failed, "the answer is not one of Vault's")
    }

    /// For a response that is not a success.
    pub fn of_response(status: u16, body: &Value) -> Self {
        let says = |phrase| says(body, "errors", phrase);
        let with_reason = |cause: String| match REASONS.iter().find(|(phrase, _)| says(phrase)) {
            Some((_, reason)) => format!("{cause}: {reason}"),
            None => cause,
        };
        let (kind, cause) = match status {
            503 if says("sealed") => (VaultErrorKind::Down, "Vault is sealed".to_owned()),
            502..=504 => (VaultErrorKind::Down, format!("Vault is unavailable (HTTP {status})")),
            401 | 403 if says("invalid token") => return Self::bad_token(),
            401 | 403 => (VaultErrorKind::Denied, "permission denied".to_owned()),
            400 if ["lease not found", "lease expired", "invalid lease"].into_iter().any(says) => {
                (VaultErrorKind::Gone, "the lease is gone".to_owned())
            }
            400 if says("Upgrading from non-versioned") => {
                (VaultErrorKind::Failed, "the engine is being upgraded".to_owned())
            }
            404 if says("backend is nil") || says("tainted") => {
                (VaultErrorKind::Failed, "the engine is not ready".to_owned())
            }
            412 => (VaultErrorKind::Failed, "this node has not caught up (HTTP 412)".to_owned()),
            429 => (VaultErrorKind::Failed, "too many requests (HTTP 429)".to_owned()),
            400 if BAD_CREDENTIALS.into_iter().any(says) => {
                (VaultErrorKind::BadCredential, with_reason("the request was rejected (HTTP 400)".to_owned()))
            }
            400..=499 => (VaultErrorKind::Rejected, with_reason(format!("the request was rejected (HTTP {status})"))),
            _ => (VaultErrorKind::Failed, with_reason(format!("the request failed (HTTP {status})"))),
        };
        Self { kind, cause }
    }

    /// Adds Vault's reason to a 400 that we have no words for. `sent` holds the request's values that may be secret.
    pub fn explained(status: u16, body: &Value, sent: &[&str]) -> Self {
        let mut error = Self::of_response(status, body);
        let is_unknown = status == 400 && !REASONS.iter().any(|(phrase, _)| says(body, "errors", phrase));
        if let Some(reason) =
            (is_unknown && error.kind == VaultErrorKind::Rejected).then(|| reason::of(body, sent)).flatten()
        {
            error.cause = format!("{}: {reason}", error.cause);
        }
        error
    }

    /// For the response to a template's own request.
    pub fn of_query(status: u16, body: &Value, sent: &[&str]) -> Self {
        let error = Self::explained(status, body, sent);
        let is_final = matches!(status, 400 | 405) && !NOT_SET_UP.iter().any(|phrase| says(body, "errors", phrase));
        if is_final && error.kind == VaultErrorKind::Rejected {
            Self { kind: VaultErrorKind::Invalid, ..error }
        } else {
            error
        }
    }

    /// Whether the two differ only in numbers, such as a time in Vault's reason.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |error: &Self| error.cause.replace(|c: char| c.is_ascii_digit(), "");
        self.kind == other.kind && !self.is_transient() && words(self) == words(other)
    }

    pub fn bad_token() -> Self {
        Self::new(VaultErrorKind::BadToken, "the token is unknown, expired or revoked")
    }

    /// Whether the token may be the cause.
    pub fn blames_token(&self) -> bool {
        matches!(self.kind, VaultErrorKind::Denied | VaultErrorKind::BadToken)
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, VaultErrorKind::Down | VaultErrorKind::Failed)
    }

    /// Says what was being tried. An outage keeps its one cause, whichever request meets it.
    pub fn during(self, what: &str) -> Self {
        if self.kind == VaultErrorKind::Down { self } else { Self { cause: format!("{what}: {}", self.cause), ..self } }
    }
}

/// Whether one of a response's `errors` or `warnings` holds the phrase.
pub fn says(body: &Value, list: &str, phrase: &str) -> bool {
    body[list].as_array().into_iter().flatten().filter_map(Value::as_str).any(|text| text.contains(phrase))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn responses_are_sorted_by_what_to_do_about_them() {
        let cases = [
            (503, "Vault is sealed", VaultErrorKind::Down),
            (502, "", VaultErrorKind::Down),
            (500, "internal", VaultErrorKind::Failed),
            (429, "", VaultErrorKind::Failed),
            (412, "", VaultErrorKind::Failed),
            (404, "route entry found, but backend is nil", VaultErrorKind::Failed),
            (403, "permission denied", VaultErrorKind::Denied),
            (403, "* permission denied\n* invalid token", VaultErrorKind::BadToken),
            (400, "lease not found", VaultErrorKind::Gone),
            (400, "unknown role: x", VaultErrorKind::Rejected),
        ];
        for (status, text, kind) in cases {
            assert_eq!(VaultError::of_response(status, &json!({"errors": [text]})).kind, kind, "{status} {text}");
        }
    }

    #[test]
    fn a_query_is_invalid_unless_it_only_names_what_is_yet_to_be_set_up() {
        let kind = |status, text| VaultError::of_query(status, &json!({"errors": [text]}), &[]).kind;
        assert_eq!([kind(400, "invalid ttl"), kind(405, "unsupported operation")], [VaultErrorKind::Invalid; 2]);
        assert_eq!([kind(400, "unknown role: x"), kind(404, "no handler for route")], [VaultErrorKind::Rejected; 2]);
        assert_eq!(kind(400, "invalid role or secret ID"), VaultErrorKind::BadCredential);
    }

    #[test]
    fn no_cause_quotes_vault() {
        for status in 100..600 {
            for phrase in REASONS.map(|(phrase, _)| phrase) {
                let fault = VaultError::of_response(status, &json!({"errors": [format!("hunter2 {phrase} hunter2")]}));
                assert!(!format!("{fault:?}").contains("hunter2"));
            }
        }
    }
}
