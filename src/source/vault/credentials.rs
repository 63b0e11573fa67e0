//! Where becalm's token comes from: the settings, a file, or a login.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::error::{VaultError, VaultErrorKind};
use super::session::Offer;
use crate::config::{Config, Credential, Delivery, LoginMethod, Removal, Token, VaultLogin};
use crate::model::text;
use crate::source::file::{Reading, read};

/// What Nomad calls the files in a task's secrets folder.
const NOMAD_VAULT_TOKEN: &str = "vault_token";
const NOMAD_IDENTITIES: [&str; 2] = ["nomad_vault_default.jwt", "nomad_token"];
const LONGEST: usize = 64 << 10;

/// What was in the files that have been removed, by their paths. A reload may replace the source that read them.
static REMOVED: LazyLock<Mutex<HashMap<PathBuf, Arc<Mutex<Remembered>>>>> = LazyLock::new(Mutex::default);

/// Its methods read files, so they may block.
pub struct Credentials {
    login: Option<VaultLogin>,
    /// The token, the secret ID or the JWT.
    secret: CredentialReader,
    role_id: CredentialReader,
    is_wrapped: bool,
    /// Without a token, requests go without one.
    is_optional: bool,
}

/// What can't be had a second time.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Remembered {
    /// What the file last held, or else what was given. It stands in while the file is missing.
    pub last: Option<Token>,
    /// The last wrapper that was opened, and what it held.
    pub unwrapped: Option<(Token, Token)>,
}

#[derive(Default)]
struct CredentialReader {
    file: Option<PathBuf>,
    removal: Removal,
    remembered: Arc<Mutex<Remembered>>,
}

/// What to send to an auth method, less the proof of a cloud identity.
pub struct Login {
    pub settings: VaultLogin,
    pub body: Value,
    /// To be opened, and added to the body.
    pub wrapped_secret_id: Option<Token>,
}

impl Credentials {
    pub fn new(config: &Config, home: Option<&Path>) -> Result<Self, String> {
        let of_nomad =
            |name: &str| config.nomad.secrets_dir.as_ref().map(|dir| dir.join(name)).filter(|file| file.is_file());
        let (mut role_id, mut is_wrapped, mut is_optional) = (Credential::default(), false, false);
        let mut secret = match config.vault.login.as_ref().map(|login| &login.method) {
            Some(LoginMethod::AppRole { role_id: own, secret_id, is_wrapped: wraps, .. }) => {
                (role_id, is_wrapped) = (own.clone(), *wraps);
                secret_id.clone()
            }
            Some(LoginMethod::Jwt(jwt)) => {
                let given = tidy(&jwt.given);
                let file = (jwt.file.clone())
                    .or_else(|| NOMAD_IDENTITIES.iter().find_map(|name| follow(&given, of_nomad(name)?)));
                if given.is_none() && file.is_none() {
                    return Err("the Vault login needs a JWT: name its file, or give the Nomad task an identity \
                                with file = true"
                        .to_owned());
                }
                Credential { given, file, removal: jwt.removal }
            }
            Some(LoginMethod::Cert | LoginMethod::Cloud(_)) => Credential::default(),
            None => {
                let given = tidy(&config.vault.connection.token);
                let file = config.vault.connection.token_file.clone();
                let file = file.or_else(|| follow(&given, of_nomad(NOMAD_VAULT_TOKEN)?));
                (is_wrapped, is_optional) = (config.vault.unwrap_token, file.is_none() && given.is_none());
                let file = if is_optional { home.map(|home| home.join(".vault-token")) } else { file };
                Credential { given, file, removal: Removal::Keep }
            }
        };
        if config.delivery != Delivery::Write {
            secret.removal = Removal::Keep;
        }
        let (secret, role_id) = (CredentialReader::new(secret), CredentialReader::new(role_id));
        Ok(Self { login: config.vault.login.clone(), secret, role_id, is_wrapped, is_optional })
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.secret.file.iter().chain(&self.role_id.file)
    }

    /// What there is now, and the credentials behind it, by which a change can be told.
    pub fn offer(&self) -> (Offer, [Option<Token>; 2]) {
        let credential = self.secret.read();
        let offer = match credential.clone() {
            _ if self.login.is_some() => Offer::Login,
            Ok(Some(text)) => parse_token(text, self.is_wrapped),
            Err(cause) if !self.is_optional => Offer::Missing(cause),
            _ => Offer::Anonymous,
        };
        (offer, [credential, self.role_id.read()].map(|read| read.ok().flatten()))
    }

    /// Whom a login is for: its mount, and its role or role ID.
    pub fn identity(&self) -> Value {
        let role_id = self.role_id.read().ok().flatten();
        json!(self.login.as_ref().map(|login| (&login.mount, &login.role, role_id.as_ref().map(Token::expose))))
    }

    pub fn login(&self) -> Result<Login, VaultError> {
        let rejected = |cause| VaultError::new(VaultErrorKind::Rejected, cause);
        let settings = self.login.clone().ok_or_else(|| rejected("no login is set up".to_owned()))?;
        let (mut body, mut wrapped_secret_id) = (json!({}), None);
        if let Some(role) = &settings.role {
            body[if settings.method == LoginMethod::Cert { "name" } else { "role" }] = role.as_str().into();
        }
        if let Some(role_id) = self.role_id.read().map_err(rejected)? {
            body["role_id"] = role_id.expose().into();
        }
        match (self.secret.read().map_err(rejected)?, &settings.method) {
            (Some(jwt), LoginMethod::Jwt(_)) => body["jwt"] = jwt.expose().into(),
            (Some(secret_id), _) => match wrapper_in(&secret_id) {
                None if !self.is_wrapped => body["secret_id"] = secret_id.expose().into(),
                wrapper => wrapped_secret_id = wrapper.or(Some(secret_id)),
            },
            (None, _) => {}
        }
        Ok(Login { settings, body, wrapped_secret_id })
    }

    /// What `wrapper` held, if it has been opened.
    pub fn unwrapped(&self, wrapper: &Token) -> Option<Token> {
        let (opened, content) = self.secret.remembered.lock().unwrapped.clone()?;
        (opened == *wrapper).then_some(content)
    }

    pub fn note_unwrapped(&self, wrapper: Token, content: Token) {
        self.secret.remembered.lock().unwrapped = Some((wrapper, content));
    }

    /// What the next run could not find by itself.
    pub fn remembered(&self) -> Remembered {
        let Remembered { last, unwrapped } = self.secret.remembered.lock().clone();
        Remembered { last: last.filter(|_| self.secret.removal != Removal::Keep), unwrapped }
    }

    pub fn restore(&self, stored: Remembered) {
        let Remembered { last, unwrapped } = &mut *self.secret.remembered.lock();
        *last = last.take().or(stored.last.filter(|_| self.secret.removal != Removal::Keep));
        *unwrapped = unwrapped.take().or(stored.unwrapped);
    }
}

impl CredentialReader {
    fn new(Credential { given, file, removal }: Credential) -> Self {
        let remembered = match file.clone().filter(|_| removal != Removal::Keep) {
            Some(path) => REMOVED.lock().entry(path).or_default().clone(),
            None => Arc::new(Mutex::new(Remembered { last: tidy(&given), unwrapped: None })),
        };
        Self { file, removal, remembered }
    }

    fn read(&self) -> Result<Option<Token>, String> {
        let Some(path) = &self.file else { return Ok(self.remembered.lock().last.clone()) };
        match read_text(path) {
            Ok(text) => {
                self.remembered.lock().last = Some(text.clone());
                self.remove(path);
                Ok(Some(text))
            }
            Err(cause) => {
                let last = self.remembered.lock().last.clone();
                last.map(Some).ok_or_else(|| format!("can't read {}: {cause}", path.display()))
            }
        }
    }

    fn remove(&self, path: &Path) {
        let removed = match self.removal {
            Removal::Keep => return,
            Removal::Remove => std::fs::remove_file(path),
            Removal::RemoveTarget => path.canonicalize().and_then(std::fs::remove_file),
        };
        if let Some(error) = removed.err().filter(|error| error.kind() != std::io::ErrorKind::NotFound) {
            tracing::warn!("can't remove {} now that it has been read: {}", path.display(), error.kind());
        }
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
    fn a_removed_secret_id_outlasts_the_source_that_read_it_and_a_dry_run_removes_none() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("secret-id");
        fs::write(&file, "hunter2\n").unwrap();
        let method = LoginMethod::AppRole {
            role_id: Credential { given: Some(Token::new("role")), ..Credential::default() },
            secret_id: Credential { given: None, file: Some(file.clone()), removal: Removal::Remove },
            is_wrapped: false,
            wrapping_path: None,
        };
        let mut config = Config::default();
        config.vault.login = Some(VaultLogin { mount: "approle".into(), role: None, method });
        for (delivery, stays) in [(Delivery::Dry, true), (Delivery::Write, false), (Delivery::Write, false)] {
            let login = Credentials::new(&Config { delivery, ..config.clone() }, None).unwrap().login().unwrap();
            assert_eq!((login.body, file.exists()), (json!({"role_id": "role", "secret_id": "hunter2"}), stays));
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
