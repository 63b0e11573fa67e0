//! What a template sees of a file that another one writes: that template's output, not the disk. So the two can't wait
//! for each other, and a secret stays one on its way through a file, whichever answer comes first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use foldhash::HashMap;

use super::id::TemplateId;
use super::output::RenderedOutput;
use super::template::{TemplateState, Templates};
use super::watch::Reader;
use super::watches::Watches;
use crate::config::{Syntax, TemplateSource};
use crate::model::{Answer, Query, Update, WatchId};
use crate::template::{SideFile, Wait};

#[derive(Default)]
pub struct LocalFiles {
    real_paths: HashMap<PathBuf, PathBuf>,
    /// The files that templates read, other than their own text.
    files: BTreeMap<WatchId, LocalFile>,
}

struct LocalFile {
    query: Query,
    on_disk: Update,
    shown: Option<Update>,
    secret: bool,
}

/// What templates see of a file has changed, or whether it is a secret has.
pub struct FileChange {
    pub id: WatchId,
    pub update: Update,
    /// The readers whose output is at odds with the writer's until they are rendered again.
    pub inconsistent: Vec<TemplateId>,
}

/// Who writes which file, at one moment.
struct Writers<'a> {
    /// Destinations and side files, by their real paths.
    known: HashMap<&'a Path, &'a TemplateState>,
    /// Those that have no output yet, and may turn out to write any file.
    unknown: Vec<&'a TemplateState>,
    /// Some template with no output is on its way to one, other than through a file that is withheld.
    progressing: bool,
}

impl LocalFiles {
    pub fn locate(&mut self, real_paths: Vec<(PathBuf, PathBuf)>) {
        self.real_paths.extend(real_paths);
    }

    pub fn read_from_disk(&mut self, id: WatchId, query: &Query, update: Update) {
        let file = self.files.remove(&id);
        let (shown, secret) = file.map_or((None, false), |file| (file.shown, file.secret));
        self.files.insert(id, LocalFile { query: query.clone(), on_disk: update, shown, secret });
    }

    pub fn secrets(&self) -> BTreeSet<PathBuf> {
        self.files.values().filter(|file| file.secret).filter_map(|file| file.query.path().cloned()).collect()
    }

    /// `together` tells whether two templates are committed as one.
    pub fn changes(
        &mut self,
        templates: &Templates,
        watches: &Watches,
        together: impl Fn(TemplateId, TemplateId) -> bool,
    ) -> Vec<FileChange> {
        self.files.retain(|id, _| watches.get(*id).is_some());
        if self.files.is_empty() {
            return Vec::new();
        }
        let writers = Writers::new(&self.real_paths, &self.files, templates, watches);
        let mut changes = Vec::new();
        for (id, file) in &mut self.files {
            let Some(path) = file.query.path().map(|path| real(&self.real_paths, path)) else { continue };
            let readers = watches.get(*id).into_iter().flat_map(|watch| &watch.views).flat_map(|view| &view.readers);
            let readers: Vec<_> = readers.filter_map(Reader::template).collect();
            let (bytes, secret) = match writers.of(path) {
                // One that reads its own file wants what is there now.
                Some(writer) if readers.contains(&writer.id) => {
                    (None, writer.reads().any(Query::is_secret) || writer.live().is_some_and(|it| it.output.secret))
                }
                Some(writer) if let Some(next) = writer.next() => {
                    let is_near = readers.iter().any(|reader| together(*reader, writer.id));
                    let seen = writer.live().filter(|_| !is_near).unwrap_or(next);
                    (content(seen, path, &self.real_paths), seen.output.secret)
                }
                writer => {
                    let others = writers.unknown.iter().copied().filter(|it| readers != [it.id]);
                    let silent: Vec<_> = writer.into_iter().chain(others).collect();
                    if writers.progressing && silent.iter().any(|it| !it.blocker.is_lasting(watches)) {
                        continue;
                    }
                    // What an earlier run left there may be anything.
                    (None, !silent.is_empty())
                }
            };
            let is_output = bytes.is_some();
            let update = match (&file.on_disk, bytes) {
                // A sandbox's refusal stands.
                (Update::Answer(_), Some(bytes)) => Update::Answer(Answer::Text(bytes)),
                (on_disk, _) => on_disk.clone(),
            };
            let reclassified = std::mem::replace(&mut file.secret, secret) != secret;
            if file.shown.replace(update.clone()).as_ref() != Some(&update) || reclassified {
                let inconsistent = if is_output || reclassified { readers } else { Vec::new() };
                changes.push(FileChange { id: *id, update, inconsistent });
            }
        }
        changes
    }
}

impl<'a> Writers<'a> {
    fn new(
        real_paths: &'a HashMap<PathBuf, PathBuf>,
        files: &BTreeMap<WatchId, LocalFile>,
        templates: &'a Templates,
        watches: &Watches,
    ) -> Self {
        let mut writers = Self { known: HashMap::default(), unknown: Vec::new(), progressing: false };
        let withheld: BTreeSet<_> = files.values().filter(|it| it.shown.is_none()).map(|it| &it.query).collect();
        for template in templates.values() {
            let outputs = template.live().into_iter().chain(template.next());
            let side_files = outputs.flat_map(|it| &it.output.side_files).map(|file| &file.path);
            let destination = template.spec.destination.as_ref().map(|it| &it.path);
            writers.known.extend(side_files.chain(destination).map(|path| (real(real_paths, path), template)));
            if template.next().is_some() {
                continue;
            }
            if destination.is_some_and(|path| !real_paths.contains_key(path)) || may_write_side_files(template, watches)
            {
                writers.unknown.push(template);
            }
            let is_coming = |wait: &Wait| matches!(wait, Wait::Unanswered(query) if !withheld.contains(query));
            writers.progressing |= template.schedule.staleness().is_some()
                || !template.blocker.is_lasting(watches) && template.blocker.waits.iter().any(is_coming);
        }
        writers
    }

    fn of(&self, path: &Path) -> Option<&'a TemplateState> {
        path.ancestors().take(2).find_map(|path| self.known.get(path).copied())
    }
}

fn real<'a>(real_paths: &'a HashMap<PathBuf, PathBuf>, path: &'a PathBuf) -> &'a Path {
    real_paths.get(path).unwrap_or(path)
}

/// All that the file at `path` holds once this output is live, if that is known.
fn content(rendered: &RenderedOutput, path: &Path, real_paths: &HashMap<PathBuf, PathBuf>) -> Option<Bytes> {
    let output = &rendered.output;
    if let Some(file) = output.side_files.iter().rfind(|file| real(real_paths, &file.path) == path) {
        return (!file.append).then(|| file.bytes.clone());
    }
    let destination = rendered.spec.destination.as_ref()?;
    match path.strip_prefix(real(real_paths, &destination.path)).ok()?.to_str()? {
        "" => (!destination.items).then(|| output.bytes.clone()),
        name => output.items.get(name).cloned(),
    }
}

fn may_write_side_files(template: &TemplateState, watches: &Watches) -> bool {
    template.spec.syntax == Syntax::Go
        && match &template.spec.source {
            TemplateSource::Inline { text, .. } => SideFile::may_come_from(text.as_bytes()),
            TemplateSource::File(path) => match watches.answer_to(&Query::File(path.clone())) {
                Some(Answer::Text(text)) => SideFile::may_come_from(text),
                Some(_) => false,
                None => true,
            },
            TemplateSource::Mapping(_) => false,
        }
}
