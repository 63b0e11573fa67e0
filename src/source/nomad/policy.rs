//! The ACL policy that opens check results, as a command to paste.

use super::location::Location;

/// The job that becalm runs in. A policy for a periodic or dispatched job is bound to its parent.
pub struct Job {
    namespace: String,
    id: String,
    /// becalm drives a task of the job, and names a wider policy for that.
    is_driving: bool,
}

impl Job {
    pub fn from_env(is_driving: bool) -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let id = variable("NOMAD_JOB_PARENT_ID").or_else(|| variable("NOMAD_JOB_ID"))?;
        Some(Self { namespace: variable("NOMAD_NAMESPACE").unwrap_or_else(|| "default".to_owned()), id, is_driving })
    }
}

/// Says that check results are denied, and gives the command that grants them.
pub fn remedy(job: Option<&Job>, scope: &Location) -> String {
    let need = format!("reading check results needs read-job in {scope}");
    let mut flags = Vec::from_iter(scope.region.as_deref().map(|region| ("region", region)));
    // Applying a policy replaces any of the same name, so each job and namespace gets a name of its own.
    let (how, name) = match job {
        Some(job) if job.is_driving && job.namespace == scope.namespace => {
            return format!("{need}, which the policy for driving the task includes");
        }
        Some(Job { namespace, id, .. }) => {
            flags.extend([("namespace", namespace.as_str()), ("job", id)]);
            ("to grant it to this job", format!("{namespace}-{id}-reads-{}", scope.namespace))
        }
        None => ("to make a policy for the token", format!("reads-{}", scope.namespace)),
    };
    let rules = format!("namespace {:?} {{ capabilities = [\"read-job\"] }}", scope.namespace);
    format!("{need}; {how}, run: {}", apply_command(&rules, &flags, &format!("becalm-{name:.120}")))
}

/// The shell command that applies a policy. What Nomad does not allow in a name becomes a dash.
pub fn apply_command(rules: &str, flags: &[(&str, &str)], name: &str) -> String {
    let flags: String = flags.iter().map(|(flag, value)| format!(" -{flag} {}", quote(value))).collect();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("echo {} | nomad acl policy apply{flags} {name} -", quote(rules))
}

/// For a shell, and only where it takes quotes.
fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain { word.to_owned() } else { crate::template::functions::shell_quote(word) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_for_another_namespace_quotes_an_odd_job_name() {
        let job = Job { namespace: "web".into(), id: "my job".into(), is_driving: true };
        let text = remedy(Some(&job), &Location { namespace: "db".into(), region: None });
        let command = "echo 'namespace \"db\" { capabilities = [\"read-job\"] }' | \
                       nomad acl policy apply -namespace web -job 'my job' becalm-web-my-job-reads-db -";
        assert!(text.ends_with(command), "{text}");
    }
}
