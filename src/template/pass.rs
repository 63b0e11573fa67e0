//! One pass over a template: everything it may read, and the record of what it did read.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;

use super::functions::{is_addressable, service_name};
use super::read::Read;
use super::sticky::Picker;
use super::{Error, Inputs, MAX_OUTPUT, Outcome, Output, Rendered, Wait};
use crate::model::text::names_credential;
use crate::model::{Answer, CollectSorted, Instance, Listed, Query, Secrecy};

/// Leaves room for the longer name that a file is staged under.
const MAX_ITEM_NAME: usize = 200;
const MAX_ITEMS: usize = 100_000;
const MAX_WARNINGS: usize = 20;
const MAX_CATALOGS: usize = 64;
const MAX_JOURNAL: usize = 100_000;
/// Variables that Nomad gives its own templates, and no task.
const NOMAD_ONLY: [&str; 3] = ["attr.", "node.", "meta."];

/// Where the journal and the count of effects stood.
pub struct JournalMark(usize, usize);

#[derive(Default)]
pub struct Pass {
    pub inputs: Inputs,
    /// The template's own text. What that spells out is no secret.
    pub(super) text: Bytes,
    reads: Vec<Read>,
    /// How many of `reads` the picker has seen.
    reads_noted: usize,
    /// How many were left when the repeats were last shed.
    different_reads: usize,
    picker: Picker,
    /// The lists of services that were read.
    catalogs: Vec<Arc<[Listed]>>,
    /// The lookups since the first of the marks that are open, with their answers.
    journal: Vec<(Read, Answer)>,
    open_marks: usize,
    effects: Cell<usize>,
    waits: Vec<Wait>,
    /// The queries that were answered by looking ahead.
    asked: Vec<Query>,
    /// One of those is a file. What it holds on disk may be an old output of another template.
    has_read_ahead_on_disk: bool,
    secrecy: Secrecy,
    skipped: BTreeSet<Query>,
    items: BTreeMap<String, Bytes>,
    item_bytes: usize,
    /// Each in full, and as it reads if the output is secret.
    warnings: Vec<(String, String)>,
}

impl Pass {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// The answer, or `None` if there is none yet. The pass should then go on with an unknown value, to find its
    /// other queries, and never build a query from that value.
    pub fn read(&mut self, query: Query) -> Option<Answer> {
        let mut read = Read::from(query);
        let answer = read.find(&self.inputs.answers).cloned();
        if let Some(name) = answer.is_none().then(|| service_name(&read.query)).flatten()
            && !is_addressable(name)
        {
            let cause = "counts as having no instances, as no URL can name it";
            self.warn(format!("service {name:.200?} {cause}"), format!("a service {cause}"));
            return Some(Answer::Instances([].into()));
        }
        // Such a lookup waits until the files that have led to it are known for sure.
        let has_effect = read.query.is_credential() || matches!(read.query, Query::Plugin { .. });
        if answer.is_none() && self.has_read_ahead_on_disk && has_effect {
            self.waits.extend(self.asked.drain(..).map(Wait::Unanswered));
            return None;
        }
        let answer = answer.or_else(|| self.look_ahead(&read.query));
        match &answer {
            Some(answer) => self.note_answer(read, answer),
            None => {
                self.wait_for(Wait::Unanswered(read.query.clone()));
                self.record_read(read);
            }
        }
        answer
    }

    pub(super) fn note_answer(&mut self, read: Read, answer: &Answer) {
        if let Answer::Services(catalog) = answer {
            self.catalogs.retain(|known| !Arc::ptr_eq(known, catalog));
            self.catalogs.insert(0, catalog.clone());
            self.catalogs.truncate(MAX_CATALOGS);
        }
        if self.journal.len() >= MAX_JOURNAL {
            self.note_effect();
        } else if self.open_marks > 0 {
            self.journal.push((read.clone(), answer.clone()));
        }
        self.secrecy = self.secrecy.max(answer.secrecy(&read.query));
        self.record_read(read);
    }

    /// Writes are left to the end of the pass, as they may tie the template to others.
    fn look_ahead(&mut self, query: &Query) -> Option<Answer> {
        let lookahead = self.inputs.lookahead.as_ref()?;
        if self.is_waiting() || self.asked.len() >= lookahead.lookups || query.is_write() {
            return None;
        }
        let answer = (lookahead.ask)(query)?;
        Arc::make_mut(&mut self.inputs.answers).insert(query.clone(), answer.clone());
        self.asked.push(query.clone());
        self.has_read_ahead_on_disk |= query.path().is_some();
        Some(answer)
    }

    /// Whether the template's own text holds this.
    pub fn is_written(&self, text: &str) -> bool {
        memchr::memmem::find(&self.text, text.as_bytes()).is_some()
    }

    /// For whatever a template does beyond printing, and whatever it depends on beyond its variables, its lookups and
    /// the host. What a turn of a loop printed is then not reused.
    pub fn note_effect(&self) {
        self.effects.update(|effects| effects + 1);
    }

    pub(super) fn start_journal(&mut self) -> JournalMark {
        self.open_marks += 1;
        JournalMark(self.journal.len(), self.effects.get())
    }

    /// The lookups since the mark, if there was no effect and no wait.
    pub(super) fn finish_journal(&mut self, JournalMark(start, effects): JournalMark) -> Option<Vec<(Read, Answer)>> {
        let reads = (effects == self.effects.get() && !self.is_waiting()).then(|| self.journal[start..].to_vec());
        self.open_marks -= 1;
        if self.open_marks == 0 {
            self.journal.clear();
        }
        reads
    }

    /// The time is the same for a whole pass.
    pub fn now(&self) -> jiff::Timestamp {
        self.note_effect();
        self.inputs.now
    }

    fn record_read(&mut self, read: Read) {
        if record(&mut self.reads, read) {
            (self.reads_noted, self.different_reads) = (0, self.reads.len() - 1);
        }
    }

    /// Whether it is known by now that the pass has asked for more than `count` different things.
    pub fn has_read_more_than(&self, count: usize) -> bool {
        self.different_reads > count
    }

    /// For a lookup that the template can do without. If `query` is refused or its server is away, it stays watched and the pass does not wait
    /// for it: the result is then `Some`, and holds the query's spare answer if there is one.
    pub fn skip_if_refused(&mut self, query: &Query) -> Option<Option<Answer>> {
        if self.inputs.answers.contains_key(query) {
            return None;
        }
        let spare = self.inputs.refused.get(query)?.clone();
        let warning = match &spare {
            Some(spare) => {
                self.secrecy = self.secrecy.max(spare.secrecy(query));
                format!("goes on with what an earlier run got from {query}, which can't be read")
            }
            None => {
                self.skipped.insert(query.clone());
                format!("goes on without {query}, which can't be read")
            }
        };
        self.warn(warning.clone(), warning);
        self.record_read(query.clone().into());
        Some(spare)
    }

    pub(super) fn take_skipped(&mut self) -> BTreeSet<Query> {
        std::mem::take(&mut self.skipped)
    }

    /// Whether a list of services that the pass has read holds this very name.
    pub fn is_listed(&self, name: &str) -> bool {
        self.note_effect();
        self.catalogs.iter().any(|catalog| catalog.binary_search_by(|listed| listed.name.as_str().cmp(name)).is_ok())
    }

    /// The `count` instances of `list` that this template keeps to, or `None` if the pass must wait for one.
    pub fn sticky(
        &mut self,
        list: &[Arc<Instance>],
        count: usize,
        spread: bool,
    ) -> Result<Option<Vec<Arc<Instance>>>, &'static str> {
        self.note_effect();
        if list.is_empty() && count > 0 {
            let latest = self.reads.iter().map(|read| &read.query).rfind(|query| query.selection().is_some());
            let query = latest.ok_or("the list is empty, and comes from no service that could fill it")?.clone();
            self.wait_for(Wait::TooFew { query, have: 0, need: 1 });
            return Ok(None);
        }
        self.picker.note_lookups(self.reads.iter().skip(self.reads_noted).map(|read| &read.query));
        self.reads_noted = self.reads.len();
        Ok(Some(self.picker.pick(list, count, spread, &self.inputs)))
    }

    /// One of becalm's own variables. The error is advice, if it is unset only because Nomad does not pass it on.
    pub fn env(&mut self, name: &str) -> Result<String, Option<String>> {
        let env = &self.inputs.host.env;
        if let Some(value) = env.get(name).cloned() {
            self.raise_secrecy(secrecy_of_variable(name, &value));
            return Ok(value);
        }
        if !env.contains_key("NOMAD_ALLOC_ID") || !NOMAD_ONLY.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(None);
        }
        let advice = |name: &str| {
            format!(
                "only Nomad's own templates get {name}; give becalm's task env = {{ \"{name}\" = \"${{{name}}}\" }}"
            )
        };
        let full = advice(&format!("{:.200}", name.escape_debug().to_string()));
        self.note_effect();
        if self.is_new_warning(&full) {
            self.warn(full.clone(), if self.is_written(name) { full.clone() } else { advice("NAME") });
        }
        Err(Some(full))
    }

    /// Like [`Pass::read`], for a lookup with no default: the pass also waits while the thing is absent.
    pub fn require(&mut self, query: Query) -> Option<Answer> {
        let answer = self.read(query)?;
        if answer == Answer::Absent {
            self.wait_for(Wait::Absent(self.reads.last()?.query.clone()));
            return None;
        }
        Some(answer)
    }

    pub fn wait_for(&mut self, wait: Wait) {
        record(&mut self.waits, wait);
    }

    /// For a runaway template: its error is to be shown, and nothing but its files watched.
    pub fn abandon(&mut self) {
        self.waits.clear();
        self.asked.clear();
        self.reads.retain(|Read { query, .. }| query.is_template_text() && self.inputs.answers.contains_key(query));
    }

    /// Adds a file to a destination that is a folder. The name comes from data, so it must be one plain file name.
    /// The error quotes no data.
    pub fn emit(&mut self, name: &str, content: Bytes) -> Result<(), &'static str> {
        self.note_effect();
        self.item_bytes += name.len() + content.len();
        if name.is_empty() || name.len() > MAX_ITEM_NAME {
            Err("a file name must have from 1 to 200 bytes")
        } else if name.starts_with('.') || name.contains(|c: char| c == '/' || c.is_control()) {
            Err("a file name can't start with a dot, or hold a slash or a control character")
        } else if self.item_bytes > MAX_OUTPUT || self.items.len() >= MAX_ITEMS {
            Err("a template can emit at most 100,000 files and 64 MiB")
        } else if self.items.insert(name.to_owned(), content).is_some() {
            Err("two files have the same name")
        } else {
            Ok(())
        }
    }

    pub(super) fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    /// Whether the pass has lacked something, so that it will be thrown away.
    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// For what comes from no lookup, such as a key that the template has made itself.
    pub fn raise_secrecy(&mut self, secrecy: Secrecy) {
        if secrecy > Secrecy::Public {
            self.note_effect();
            self.secrecy = self.secrecy.max(secrecy);
        }
    }

    /// `warning` may quote data. `redacted` quotes none, and takes its place if the output is secret.
    pub fn warn(&mut self, warning: String, redacted: impl Into<String>) {
        self.note_effect();
        if self.is_new_warning(&warning) {
            self.warnings.push((warning, redacted.into()));
        }
    }

    fn is_new_warning(&self, warning: &str) -> bool {
        self.warnings.len() < MAX_WARNINGS && self.warnings.iter().all(|(earlier, _)| earlier != warning)
    }

    pub fn into_reads(self) -> Vec<Query> {
        self.reads.into_iter().map(|read| read.query).collect()
    }

    pub fn finish(mut self, result: Result<Output, Error>) -> Rendered {
        let is_public = self.secrecy == Secrecy::Public;
        self.waits.extend(self.asked.drain(..).map(Wait::Unanswered));
        let outcome = match result {
            _ if self.is_waiting() => {
                self.waits.sort_unstable();
                self.waits.dedup();
                Outcome::Waiting(self.waits)
            }
            Ok(output) => {
                let shown = |(full, redacted)| if is_public { full } else { redacted };
                let mut warnings: Vec<_> = self.warnings.into_iter().map(shown).collect();
                warnings.dedup();
                let (items, picks) = (Arc::new(self.items), Arc::new(self.picker.picks));
                let issue_paths = self.reads.iter().filter_map(|read| match &read.query {
                    Query::Vault(query) if query.issues_certificate() => Some(query.path().to_owned()),
                    _ => None,
                });
                let issue_paths = issue_paths.collect_sorted();
                let public_names = if is_public { Arc::default() } else { output.public_names };
                let secrecy = self.secrecy;
                Outcome::Ready(Output { items, picks, issue_paths, warnings, public_names, secrecy, ..output })
            }
            Err(error) if is_public => Outcome::Failed(error),
            Err(error) => Outcome::Failed(error.without_data()),
        };
        let (indices, reads) = self.reads.into_iter().map(|read| (read.index, read.query)).unzip();
        Rendered { reads, indices, outcome }
    }
}

/// becalm's environment has no modes to go by, only names, and URLs that hold a password.
fn secrecy_of_variable(name: &str, value: &str) -> Secrecy {
    const SERVERS: [&str; 4] = ["CONSUL_", "NOMAD_", "VAULT_", "BAO_"];
    const CREDENTIALS: [&str; 4] = ["_TOKEN", "_AUTH", "_SECRET_ID", "_JWT"];
    if SERVERS.iter().any(|start| name.starts_with(start)) && CREDENTIALS.iter().any(|end| name.ends_with(end)) {
        Secrecy::Secret
    } else if has_password(value) || names_credential(name) && !["NOMAD_SECRETS_DIR", "PWD"].contains(&name) {
        Secrecy::Sensitive
    } else {
        Secrecy::Public
    }
}

/// Makes `item` the last of `list`. Lookups in a loop would be recorded at each turn, so a long list sheds its repeats
/// before it grows. Returns whether it did.
fn record<T: Eq + Hash>(list: &mut Vec<T>, item: T) -> bool {
    if list.last() == Some(&item) {
        return false;
    }
    let is_full = list.len() == list.capacity() && list.len() >= 4096;
    if is_full {
        let mut seen = foldhash::HashSet::default();
        let mut is_first = list.iter().map(|item| seen.insert(item)).collect::<Vec<_>>().into_iter();
        list.retain(|_| is_first.next().unwrap_or(true));
        list.reserve(list.len());
    }
    list.push(item);
    is_full
}

fn has_password(text: &str) -> bool {
    let user = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map(|(user, _)| user);
    let mut settings = text.split(['?', '&', ';', ' ']).filter_map(|setting| setting.split_once('='));
    user.is_some_and(|user| user.contains(':')) || settings.any(|(name, _)| names_credential(name))
}
