//! The blocks in `vault` that name a way to log in.

use crate::config::section::Section;
use crate::config::tree::Origin;
use crate::config::{CloudIdentity, Credential, LoginMethod, Removal, VaultLogin, words};

pub const KUBERNETES_TOKEN: &str = "/run/secrets/kubernetes.io/serviceaccount/token";
const AZURE_RESOURCE: &str = "https://management.azure.com/";

type Reader = fn(&Section) -> Option<LoginMethod>;

/// Each block's key, which is also its usual mount, and what messages call it.
const METHODS: [(&str, &str, Reader); 7] = [
    ("approle", "AppRole", approle),
    ("jwt", "JWT", jwt),
    ("cert", "certificate", cert),
    ("kubernetes", "Kubernetes", kubernetes),
    ("aws", "AWS", aws),
    ("gcp", "GCP", gcp),
    ("azure", "Azure", azure),
];

/// The login from the highest kind of place, unless a token comes from a higher one.
pub fn read(vault: &Section, token_rank: Option<u8>) -> Option<VaultLogin> {
    let older_tools = older_kubernetes(vault, token_rank.is_some());
    let mut logins = Vec::new();
    for (key, name, read) in METHODS {
        let login = vault.block(key, |block| {
            let (mount, role) = (mount(block, "mount", key), (key != "approle").then(|| block.text("role")).flatten());
            Some(VaultLogin { mount, role, method: read(block)? })
        });
        logins.extend(login.map(|login| (vault.origin(key).map(Origin::rank), key, name, login)));
    }
    logins.sort_by_key(|(rank, ..)| *rank);
    match logins.as_slice() {
        [.., (first, _, name, _), (second, key, ..)] if first == second => {
            vault.refuse(key, &format!("can't go with a login by {name}"));
            None
        }
        [.., (rank, .., login)] if *rank >= token_rank => Some(login.clone()),
        _ => older_tools,
    }
}

fn mount(block: &Section, key: &'static str, usual: &str) -> String {
    let path = block.text(key).unwrap_or_else(|| usual.to_owned());
    let path = path.trim_matches('/');
    path.strip_prefix("auth/").unwrap_or(path).to_owned()
}

fn credential(block: &Section, given: &'static str, filed: &'static str) -> Credential {
    if block.latest(given, filed) == filed {
        Credential { file: block.path(filed), ..Credential::default() }
    } else {
        Credential { given: block.token(given), ..Credential::default() }
    }
}

fn approle(block: &Section) -> Option<LoginMethod> {
    let role_id = credential(block, "role_id", "role_id_file");
    let mut secret_id = credential(block, "secret_id", "secret_id_file");
    if block.switch("remove_secret_id_file") == Some(true) {
        secret_id.removal = Removal::Remove;
    }
    let wrapping_path = block.text("wrapping_path").map(|path| path.trim_matches('/').to_owned());
    let is_wrapped = block.switch("unwrap_secret_id").unwrap_or(false) || wrapping_path.is_some();
    if role_id == Credential::default() {
        if block.has_any() {
            block.refuse_block("a login by AppRole needs a role ID");
        }
        return None;
    }
    Some(LoginMethod::AppRole { role_id, secret_id, is_wrapped, wrapping_path })
}

fn jwt(block: &Section) -> Option<LoginMethod> {
    let removal = match (block.switch("remove_token_file"), block.switch("remove_follows_symlinks")) {
        (Some(true), Some(true)) => Removal::RemoveTarget,
        (Some(true), _) => Removal::Remove,
        _ => Removal::Keep,
    };
    let jwt = Credential { removal, ..credential(block, "token", "token_file") };
    block.start().map(|_| LoginMethod::Jwt(jwt))
}

fn cert(block: &Section) -> Option<LoginMethod> {
    block.switch("enabled").unwrap_or(block.start().is_some()).then_some(LoginMethod::Cert)
}

/// For a method that is chosen by naming its role.
fn with_role(block: &Section, method: LoginMethod) -> Option<LoginMethod> {
    if block.start().is_some() && !block.has("role") {
        block.refuse_block("this login to Vault needs a role");
    }
    block.has("role").then_some(method)
}

fn kubernetes(block: &Section) -> Option<LoginMethod> {
    let file = block.path("token_file").unwrap_or_else(|| KUBERNETES_TOKEN.into());
    with_role(block, LoginMethod::Jwt(Credential { file: Some(file), ..Credential::default() }))
}

/// To consul-template and envconsul, any token wins over this login.
fn older_kubernetes(block: &Section, has_token: bool) -> Option<VaultLogin> {
    let mount = mount(block, "k8s_service_mount_path", "kubernetes");
    let (given, path) = (block.token("k8s_service_account_token"), block.path("k8s_service_account_token_path"));
    let file = given.is_none().then(|| path.unwrap_or_else(|| KUBERNETES_TOKEN.into()));
    let role = block.text("k8s_auth_role_name")?;
    if has_token {
        block.unused("k8s_auth_role_name", "a token is set");
        return None;
    }
    let method = LoginMethod::Jwt(Credential { given, file, ..Credential::default() });
    Some(VaultLogin { mount, role: Some(role), method })
}

fn aws(block: &Section) -> Option<LoginMethod> {
    let region = block.parsed("region", |text| {
        let is_name = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        if is_name { Ok(text.to_owned()) } else { Err("is not a region such as eu-west-1".to_owned()) }
    });
    let (access_key, secret_key) = (block.token("access_key"), block.token("secret_key"));
    if access_key.is_some() != secret_key.is_some() {
        block.refuse_block("access_key and secret_key go together");
    }
    let identity = CloudIdentity::Aws {
        region: region.unwrap_or_else(|| "us-east-1".to_owned()),
        header_value: block.text("header_value"),
        keys: access_key.zip(secret_key),
        session_token: block.token("session_token"),
    };
    with_role(block, LoginMethod::Cloud(identity))
}

fn gcp(block: &Section) -> Option<LoginMethod> {
    let (service_account, credentials) = (block.text("service_account"), block.token("credentials"));
    let identity = match block.parsed("type", words::one_of(&[("gce", false), ("iam", true)])) {
        Some(true) => CloudIdentity::GcpIam { service_account, credentials },
        _ => CloudIdentity::Gce { service_account },
    };
    with_role(block, LoginMethod::Cloud(identity))
}

fn azure(block: &Section) -> Option<LoginMethod> {
    let resource = block.text("resource").unwrap_or_else(|| AZURE_RESOURCE.to_owned());
    let (client_id, object_id) = (block.text("client_id"), block.text("object_id"));
    if client_id.is_some() {
        block.refuse("object_id", "can't go with client_id");
    }
    let scope = block.text("scope").unwrap_or_else(|| format!("{resource}/.default"));
    let environment_scope = block.switch("from_environment").unwrap_or(false).then_some(scope);
    with_role(block, LoginMethod::Cloud(CloudIdentity::Azure { resource, client_id, object_id, environment_scope }))
}
