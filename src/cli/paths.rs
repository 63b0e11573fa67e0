//! Refuses destinations that would overwrite each other, or something that becalm reads.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::config::{Config, Delivery, LoginMethod, Removal, TemplateSource};
use crate::os::files::{is_stream, resolve};

pub fn check(config: &Config, config_files: &[PathBuf]) -> Result<(), String> {
    let sources = config.templates.iter().filter_map(|template| match &template.source {
        TemplateSource::File(path) => Some((path, "a template")),
        _ => None,
    });
    let connections = [&config.consul.connection, &config.nomad.connection, &config.vault.connection];
    let others: HashMap<PathBuf, &str> = sources
        .chain(config.data.iter().map(|path| (path, "the data file")))
        .chain(config_files.iter().map(|path| (path, "a config file")))
        .chain(connections.iter().filter_map(|server| server.token_file.as_ref()).map(|path| (path, "a token file")))
        .chain(login_files(config).map(|path| (path, "removed whenever the login to Vault has read it")))
        .chain(config.process.pid_file.iter().map(|path| (path, "the pid file")))
        .chain(config.record.iter().map(|path| (path, "the recording")))
        .chain(config.log.file.iter().map(|file| (&file.path, "the log file")))
        .map(|(path, role)| (resolve(path), role))
        .collect();

    let mut written = HashMap::new();
    for template in &config.templates {
        let Some(destination) = template.destination.as_ref().filter(|file| !is_stream(&file.path)) else { continue };
        let (name, shown, path) = (template.name(), destination.path.display(), resolve(&destination.path));
        if let Some(role) = others.get(&path) {
            return Err(format!("{name} would overwrite {shown}, which is {role}"));
        }
        if config.delivery == Delivery::Write && path.exists() && path.is_dir() != destination.items {
            let cause = match destination.items {
                true => "ends in a slash, but is not a folder",
                false => "is a folder; name a file, or end it in a slash to get a file for each item",
            };
            return Err(format!("the destination of {name}, {shown}, {cause}"));
        }
        if let Some((other, _)) = written.insert(path, (name.clone(), destination)) {
            return Err(format!("{other} and {name} have the same destination, {shown}"));
        }
    }
    for (path, (name, destination)) in &written {
        if let Some((other, _)) = path.ancestors().skip(1).find_map(|folder| written.get(folder)) {
            let shown = destination.path.display();
            return Err(format!("the destination of {name}, {shown}, is inside that of {other}"));
        }
    }
    Ok(())
}

fn login_files(config: &Config) -> impl Iterator<Item = &PathBuf> {
    // A template may well keep a secret ID or a JWT fresh for the next login, unless becalm would then remove it.
    let credential = match config.vault.login.as_ref().map(|login| &login.method) {
        Some(LoginMethod::AppRole { secret_id: credential, .. } | LoginMethod::Jwt(credential)) => Some(credential),
        _ => None,
    };
    credential.filter(|credential| credential.removal != Removal::Keep).into_iter().flat_map(|it| &it.file)
}
