//! What passes between becalm's task and the one that it drives: the files, and the variables that templates see.

use std::path::Path;

use crate::config::NomadTask;
use crate::engine::StageRequest;
use crate::model::Vars;

/// For the template block that only loads a file. No output may hold it, or Nomad would run data as a template.
pub const LOADER_DELIMITER: &str = "<<becalm:unused-delimiter>>";

/// `BECALM_ENV_NAME` is what templates see as `NAME`. So the other task's variables don't configure becalm itself.
pub const ENV_PREFIX: &str = "BECALM_ENV_";

/// Why one of these outputs may not be handed over.
pub fn refusal(task: &NomadTask, requests: &[StageRequest]) -> Option<String> {
    requests.iter().find_map(|StageRequest { spec, made, .. }| {
        let output = &made.output;
        let cause = if output.is_secret() && !task.shared_secrets {
            "reads a secret, and the allocation's shared folder is not private; --shared-secrets allows that"
        } else if memchr::memmem::find(&output.bytes, LOADER_DELIMITER.as_bytes()).is_some() {
            "gives text with the delimiter of the block that loads it, which Nomad would run as a template"
        } else {
            return None;
        };
        Some(format!("{} {cause}", spec.name()))
    })
}

/// becalm's own variables, under those that it was given for the other task.
pub fn template_env(own: Vars) -> Vars {
    let (given, mut env): (Vars, Vars) = own.into_iter().partition(|(name, _)| name.starts_with(ENV_PREFIX));
    // A job can name another task's folder only by way of the shared one.
    let detour = env.get("NOMAD_ALLOC_DIR").and_then(|shared| {
        Some((format!("{shared}/../"), format!("{}/", Path::new(shared).parent()?.to_str()?.trim_end_matches('/'))))
    });
    for (name, value) in given {
        let name = &name[ENV_PREFIX.len()..];
        // Nomad leaves a reference to something that the node lacks as it is.
        if value != format!("${{{name}}}") {
            let direct = detour.as_ref().map(|(detour, direct)| value.replace(detour, direct));
            env.insert(name.to_owned(), direct.unwrap_or(value));
        }
    }
    env
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_see_the_other_tasks_variables() {
        let vars = |pairs: &[(&str, &str)]| pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect::<Vars>();
        let own = vars(&[
            ("NOMAD_ALLOC_DIR", "/a/alloc"),
            ("NOMAD_TASK_DIR", "/a/becalm-app/local"),
            ("BECALM_ENV_NOMAD_TASK_DIR", "/a/alloc/../app/local"),
            ("BECALM_ENV_meta.rack", "${meta.rack}"),
            ("BECALM_ENV_node.class", ""),
        ]);
        let seen = [("NOMAD_ALLOC_DIR", "/a/alloc"), ("NOMAD_TASK_DIR", "/a/app/local"), ("node.class", "")];
        assert_eq!(template_env(own), vars(&seen));
    }
}
