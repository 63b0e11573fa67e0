//! Where becalm's token comes from: the settings, a file, or a login.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::error::{VaultError, VaultErrorKind};
use super::session::Offer;
use crate::client::lock;
use crate::config::{Config, Token, VaultLogin};
use crate::model::text;
use crate::source::file::{Reading, read};

/// What Nomad calls the files in a task's secrets folder.
const NOMAD_VAULT_TOKEN: &str = "vault_token";
const NOMAD_IDENTITIES: [&str; 2] = ["nomad_vault_default.jwt", "nomad_token"];
const LONGEST: usize = 64 << 10;

/// A credential, given as text or in a file. Its methods read the file, so they may block.
pub struct Credentials {
    purpose: CredentialPurpose,
    file: Option<PathBuf>,
    /// What the file last held, or else what was given. It stands in while the file is missing.
    last: Mutex<Option<Token>>,
}

enum CredentialPurpose {
    Token { is_wrapped: bool, is_optional: bool },
    Login { mount: String, field: &'static str, others: Value, is_wrapped: bool },
}

/// What to send to an auth method.
pub struct Login {
    pub mount: String,
    pub body: Value,
    /// To be opened, and added to the body.
    pub wrapped_secret_id: Option<Token>,
}

impl Credentials {
    pub fn new(config: &Config, home: Option<&Path>) -> Result<Self, String> {
        let of_nomad =
            |name: &str| config.nomad.secrets_dir.as_ref().map(|dir| dir.join(name)).filter(|file| file.is_file());
        let is_wrapped = matches!(config.vault.login, Some(VaultLogin::AppRole { is_wrapped: true, .. }));
        let login = |mount: &String, field, others| CredentialPurpose::Login {
            mount: mount.clone(),
            field,
            others,
            is_wrapped,
        };
        let token = |is_optional| CredentialPurpose::Token { is_wrapped: config.vault.unwrap_token, is_optional };
        let connection = &config.vault.connection;
        let (purpose, given, file) = match &config.vault.login {
            Some(VaultLogin::AppRole { mount, role_id, secret_id, secret_id_file, .. }) => {
                let others = json!({"role_id": role_id.expose().trim()});
                (login(mount, "secret_id", others), tidy(secret_id), secret_id_file.clone())
            }
            Some(VaultLogin::Jwt { mount, role, jwt, jwt_file }) => {
                let given = tidy(jwt);
                let file = jwt_file
                    .clone()
                    .or_else(|| NOMAD_IDENTITIES.iter().find_map(|name| follow(&given, of_nomad(name)?)));
                if given.is_none() && file.is_none() {
                    return Err("the Vault login needs a JWT: name its file, or give the Nomad task an identity \
                                with file = true"
                        .to_owned());
                }
                (login(mount, "jwt", role.as_ref().map_or(json!({}), |role| json!({"role": role}))), given, file)
            }
            Some(VaultLogin::Cert { mount, role }) => {
                (login(mount, "", role.as_ref().map_or(json!({}), |role| json!({"name": role}))), None, None)
            }
            None => {
                let given = tidy(&connection.token);
                match connection.token_file.clone().or_else(|| follow(&given, of_nomad(NOMAD_VAULT_TOKEN)?)) {
                    Some(file) => (token(false), given, Some(file)),
                    None if given.is_some() => (token(false), given, None),
                    None => (token(true), None, home.map(|home| home.join(".vault-token"))),
                }
            }
        };
        Ok(Self { purpose, file, last: Mutex::new(given) })
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// What there is now, and the credential behind it, by which a change can be told.
    pub fn offer(&self) -> (Offer, Option<Token>) {
        let credential = self.read();
        let offer = match (&self.purpose, credential.clone()) {
            (CredentialPurpose::Login { .. }, _) => Offer::Login,
            (CredentialPurpose::Token { is_wrapped, .. }, Ok(Some(text))) => parse_token(text, *is_wrapped),
            (CredentialPurpose::Token { is_optional: false, .. }, Err(cause)) => Offer::Missing(cause),
            (CredentialPurpose::Token { .. }, _) => Offer::Anonymous,
        };
        (offer, credential.ok().flatten())
    }

    pub fn login(&self) -> Result<Login, VaultError> {
        let CredentialPurpose::Login { mount, field, others, is_wrapped } = &self.purpose else {
            return Err(VaultError::new(VaultErrorKind::Rejected, "no login is set up"));
        };
        let mut login = Login { mount: mount.clone(), body: others.clone(), wrapped_secret_id: None };
        if let Some(credential) = self.read().map_err(|cause| VaultError::new(VaultErrorKind::Rejected, cause))? {
            match wrapper_in(&credential).filter(|_| *field == "secret_id") {
                None if !is_wrapped => login.body[field] = credential.expose().into(),
                wrapper => login.wrapped_secret_id = wrapper.or(Some(credential)),
            }
        }
        Ok(login)
    }

    fn read(&self) -> Result<Option<Token>, String> {
        let mut last = lock(&self.last);
        let Some(path) = &self.file else { return Ok(last.clone()) };
        match read_text(path) {
            Ok(text) => *last = Some(text),
            Err(cause) if last.is_none() => return Err(format!("can't read {}: {cause}", path.display())),
            Err(_) => {}
        }
        Ok(last.clone())
    }
}

/// Nomad puts a credential in the environment and in a file, and keeps only the file current.
fn follow(given: &Option<Token>, file: PathBuf) -> Option<PathBuf> {
    (given.is_none() || read_text(&file).ok() == *given).then_some(file)
}

fn tidy(token: &Option<Token>) -> Option<Token> {
    trimmed(token.as_ref()?.expose())
}

fn trimmed(text: &str) -> Option<Token> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(Token::new)
}

fn read_text(path: &Path) -> Result<Token, String> {
    match read(path) {
        Reading::Text { bytes, .. } if bytes.len() > LONGEST => Err("it is longer than any credential".to_owned()),
        Reading::Text { bytes, .. } => {
            trimmed(&text::decode(&bytes).map_err(|error| error.to_string())?).ok_or_else(|| "it is empty".to_owned())
        }
        Reading::Absent => Err("there is no such file".to_owned()),
        Reading::Fault(cause) => Err(cause),
    }
}

/// Vault Agent writes a wrapped token as JSON, and so does `vault token create -wrap-ttl -format=json`.
fn wrapper_in(text: &Token) -> Option<Token> {
    let document = serde_json::from_str::<Value>(text.expose()).ok()?;
    document["token"].as_str().or(document["wrap_info"]["token"].as_str()).map(Token::new)
}

fn parse_token(text: Token, is_wrapped: bool) -> Offer {
    match wrapper_in(&text) {
        Some(wrapper) => Offer::Wrapped(wrapper),
        None if text.expose().starts_with('{') || !text.expose().bytes().all(|byte| byte.is_ascii_graphic()) => {
            Offer::Missing("what was given for a token is neither one word nor the JSON of a wrapped token".to_owned())
        }
        None if is_wrapped => Offer::Wrapped(text),
        None => Offer::Plain(text),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn plain(text: &str) -> Offer {
        Offer::Plain(Token::new(text))
    }

    #[test]
    fn a_token_is_sought_in_a_named_file_the_settings_nomads_folder_and_home_in_turn() {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        let offer = |config: &Config| Credentials::new(config, Some(folder.path())).unwrap().offer().0;
        assert_eq!(offer(&config), Offer::Anonymous);
        fs::write(folder.path().join(".vault-token"), "home\n").unwrap();
        assert_eq!(offer(&config), plain("home"));
        fs::write(folder.path().join(NOMAD_VAULT_TOKEN), "nomad").unwrap();
        config.nomad.secrets_dir = Some(folder.path().to_owned());
        assert_eq!(offer(&config), plain("nomad"));
        config.vault.connection.token = Some(Token::new(" given "));
        assert_eq!(offer(&config), plain("given"));
        fs::write(folder.path().join("named"), "\u{feff}named\r\n").unwrap();
        config.vault.connection.token_file = Some(folder.path().join("named"));
        assert_eq!(offer(&config), plain("named"));
    }

    #[test]
    fn nomads_file_is_followed_when_the_environment_holds_its_token() {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.nomad.secrets_dir = Some(folder.path().to_owned());
        config.vault.connection.token = Some(Token::new("first"));
        fs::write(folder.path().join(NOMAD_VAULT_TOKEN), "first").unwrap();
        let credentials = Credentials::new(&config, None).unwrap();
        for content in ["second", ""] {
            fs::write(folder.path().join(NOMAD_VAULT_TOKEN), content).unwrap();
            assert_eq!(credentials.offer().0, plain("second"));
        }
    }

    #[test]
    fn what_is_no_token_is_refused_unquoted() {
        for text in ["hunter2 and more", "hunter2\nmore", "{\"token\": hunter2", "hunter2é"] {
            let offer = parse_token(Token::new(text), false);
            assert!(matches!(&offer, Offer::Missing(cause) if !cause.contains("hunter2")), "{offer:?}");
        }
        assert_eq!(parse_token(Token::new(r#"{"token": "w", "ttl": 5}"#), false), Offer::Wrapped(Token::new("w")));
    }
}
