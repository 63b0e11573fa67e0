//! consul-template tells its task and its commands how it reaches the servers, and scripts rely on that.

use crate::config::{Config, Inherit, Tls};

/// Vault Agent tells only its commands.
pub fn add_to_children(config: &mut Config, tells_task: bool) {
    let exported = variables(config);
    let commands = config.templates.iter_mut().filter_map(|template| template.command.as_mut());
    for inherit in commands
        .map(|command| &mut command.inherit)
        .chain(config.task.as_mut().filter(|_| tells_task).map(|task| &mut task.inherit))
    {
        let denials = Inherit { deny: inherit.deny.clone(), ..Inherit::default() };
        inherit.custom.splice(..0, exported.iter().filter(|(name, _)| denials.admits(name)).cloned());
    }
}

fn variables(config: &Config) -> Vec<(String, String)> {
    let (consul, vault) = (&config.consul.connection, &config.vault.connection);
    let Tls { skip_verify, ca_file, ca_folder, ca_pem, cert_file, key_file, server_name, .. } = &vault.tls;
    let path = |path: &Option<std::path::PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let variables = [
        ("CONSUL_HTTP_ADDR", consul.address.clone()),
        ("CONSUL_HTTP_AUTH", consul.basic_auth.as_ref().map(|auth| auth.expose().to_owned())),
        ("CONSUL_HTTP_TOKEN", consul.token.as_ref().map(|token| token.expose().to_owned())),
        ("CONSUL_HTTP_TOKEN_FILE", path(&consul.token_file)),
        ("CONSUL_HTTP_SSL", Some(consul.tls.enabled.to_string())),
        ("CONSUL_HTTP_SSL_VERIFY", Some((!consul.tls.skip_verify).to_string())),
        ("VAULT_ADDR", vault.address.clone()),
        ("VAULT_SKIP_VERIFY", skip_verify.then(|| "true".to_owned())),
        ("VAULT_CACERT", path(ca_file)),
        ("VAULT_CAPATH", path(ca_folder)),
        ("VAULT_CACERT_BYTES", ca_pem.clone()),
        ("VAULT_CLIENT_CERT", path(cert_file)),
        ("VAULT_CLIENT_KEY", path(key_file)),
        ("VAULT_TLS_SERVER_NAME", server_name.clone()),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
