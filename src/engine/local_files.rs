//! What a template sees of a file that another one writes: that template's output, not the disk. So the two can't wait
//! for each other, and a secret stays one on its way through a file, whichever answer comes first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::id::TemplateId;
use super::output::RenderedOutput;
use super::template::{TemplateState, Templates};
use super::watch::Reader;
use super::watches::Watches;
use crate::config::{Destination, Syntax, TemplateSource};
use crate::model::{Answer, LocalText, Query, Secrecy, Update, WatchId};
use crate::template::{SideFile, Wait};

#[derive(Default)]
pub struct LocalFiles {
    real_paths: HashMap<PathBuf, PathBuf>,
    prune_at: usize,
    /// The files that templates read, and that a template writes or may write.
    files: BTreeMap<WatchId, LocalFile>,
    /// The others, which are looked at again only when they change, or templates take up new paths.
    plain: BTreeMap<WatchId, LocalFile>,
    /// A pass has ended, so some of those may no longer be read.
    has_rendered: bool,
    /// For each of `files` that is shown as a template's output, that output.
    written: HashMap<Query, RenderedOutput>,
    /// The items that an earlier run has left in each template's folder, until that template is live.
    old_items: HashMap<TemplateId, BTreeSet<String>>,
}

struct LocalFile {
    query: Query,
    on_disk: Update,
    shown: Option<Update>,
    /// It has changed on disk, perhaps because its path now leads elsewhere.
    may_have_moved: bool,
    /// What is on disk is an item of its writer's, and goes with an output that lacks it.
    is_item: bool,
}

/// What templates see of a file has changed.
pub struct FileChange {
    pub id: WatchId,
    pub update: Update,
    /// The readers whose output is at odds with the writer's until they are rendered again.
    pub inconsistent: Vec<TemplateId>,
    /// Its writer has read a credential that expires.
    pub relays_lease: bool,
}

/// Who writes which file, at one moment.
struct Writers<'a> {
    /// Destinations and side files, by their real paths.
    known: HashMap<&'a Path, &'a TemplateState>,
    /// Those that have no output yet, and may turn out to write any file.
    unknown: Vec<&'a TemplateState>,
    /// Some template with no output is on its way to one, other than through a file that is withheld.
    progressing: bool,
    /// The real path of each destination is known.
    are_located: bool,
}

impl LocalFiles {
    /// Takes in the new paths of a pass that has ended.
    pub fn locate(&mut self, real_paths: Vec<(PathBuf, PathBuf)>) {
        self.has_rendered = true;
        if !real_paths.is_empty() {
            self.review_all();
        }
        self.real_paths.extend(real_paths);
    }

    /// The templates have changed.
    pub fn reconfigured(&mut self) {
        self.review_all();
        self.prune_at = 0;
    }

    /// Any file may have a writer now.
    fn review_all(&mut self) {
        self.files.extend(std::mem::take(&mut self.plain));
    }

    pub fn note_old_items(&mut self, template: TemplateId, names: BTreeSet<String>) {
        if !names.is_empty() {
            self.old_items.insert(template, names);
        }
    }

    pub fn read_from_disk(&mut self, id: WatchId, query: &Query, update: Update) {
        let shown = self.files.remove(&id).or_else(|| self.plain.remove(&id)).and_then(|file| file.shown);
        let may_have_moved = shown.as_ref().is_some_and(|shown| text_of(shown) != text_of(&update));
        self.files
            .insert(id, LocalFile { query: query.clone(), on_disk: update, shown, may_have_moved, is_item: false });
    }

    /// The templates that must find out again where their files are.
    pub fn take_moved(&mut self, watches: &Watches) -> Vec<TemplateId> {
        let moved =
            self.files.iter_mut().filter_map(|(id, file)| std::mem::take(&mut file.may_have_moved).then_some(id));
        let views = moved.filter_map(|id| watches.get(*id)).flat_map(|watch| &watch.views);
        views.flat_map(|view| &view.readers).filter_map(Reader::template).collect()
    }

    /// Forgets the paths that no template uses any more, once there may be many.
    pub fn prune(&mut self, templates: &Templates) {
        if self.real_paths.len() < self.prune_at {
            return;
        }
        let mut used = foldhash::HashSet::default();
        for template in templates.values() {
            let outputs = [template.live(), template.effective(), template.candidate()].into_iter().flatten();
            used.extend(outputs.flat_map(|it| &it.output.side_files).map(|file| &file.path));
            used.extend(
                template.reads().filter_map(Query::path).chain(template.spec.destination.iter().map(|it| &it.path)),
            );
        }
        self.real_paths.retain(|path, _| used.contains(path));
        self.prune_at = 2 * self.real_paths.len() + 64;
    }

    /// The output that `answer` was read from, if it is a template's.
    pub fn written(&self, query: &Query, answer: &Answer) -> Option<RenderedOutput> {
        self.written.get(query).filter(|output| self.relayed(query, answer, output).as_ref() == Some(answer)).cloned()
    }

    /// The answer `old` to `query`, with the text that the file has when `written` is live.
    pub fn relayed(&self, query: &Query, old: &Answer, written: &RenderedOutput) -> Option<Answer> {
        let Answer::Local(old) = old else { return None };
        let bytes = content(written, real(&self.real_paths, query.path()?), &self.real_paths)?.bytes;
        Some(Answer::Local(Arc::new(LocalText { bytes, ..(**old).clone() })))
    }

    /// `together` tells whether two templates are committed as one.
    pub fn changes(
        &mut self,
        templates: &Templates,
        watches: &Watches,
        together: impl Fn(TemplateId, TemplateId) -> bool,
    ) -> Vec<FileChange> {
        self.files.retain(|id, _| watches.get(*id).is_some());
        if std::mem::take(&mut self.has_rendered) {
            self.plain.retain(|id, _| watches.get(*id).is_some());
        }
        self.written.clear();
        self.old_items.retain(|id, _| templates.get(id).is_some_and(|template| template.live().is_none()));
        if self.files.is_empty() {
            return Vec::new();
        }
        let writers = Writers::new(&self.real_paths, &self.files, templates, watches);
        let (mut changes, mut plain) = (Vec::new(), Vec::new());
        for (id, file) in &mut self.files {
            let Some(path) = file.query.path().map(|path| real(&self.real_paths, path)) else { continue };
            let readers = watches.get(*id).into_iter().flat_map(|watch| &watch.views).flat_map(|view| &view.readers);
            let readers: Vec<_> = readers.filter_map(Reader::template).collect();
            let (mut output, mut update) = (None, file.on_disk.clone());
            match writers.of(path) {
                // A template's text comes from the disk at once, as only that text tells what the template writes.
                writer if matches!(file.query, Query::Template(_)) => {
                    raise(&mut update, writer.map(left_by));
                    if writer.is_none() && writers.are_located {
                        plain.push(*id);
                    }
                }
                // One that reads its own file wants what is there now.
                Some(writer) if readers.contains(&writer.id) => {
                    let reads_secret = writer.reads().any(Query::is_secret);
                    let live = writer.live().map(|it| it.output.secrecy);
                    raise(&mut update, if reads_secret { Some(Secrecy::Secret) } else { live });
                }
                Some(writer) if let Some(next) = writer.next() => {
                    let is_near = readers.iter().any(|reader| together(*reader, writer.id));
                    let seen = if is_near { next } else { writer.live().unwrap_or(next) };
                    let folder = writer.spec.destination.as_ref().filter(|to| to.items);
                    let item = folder.and_then(|to| name_within(to, path, &self.real_paths));
                    file.is_item |= item.is_some_and(|name| match writer.live() {
                        Some(live) => live.output.items.contains_key(name),
                        None => self.old_items.get(&writer.id).is_some_and(|names| names.contains(name)),
                    });
                    // A sandbox's refusal stands.
                    if let (Update::Answer(on_disk), Some(text)) = (&update, content(seen, path, &self.real_paths)) {
                        let is_private = on_disk.secrecy(&file.query) == Secrecy::Secret;
                        let secrecy = if is_private { Secrecy::Secret } else { text.secrecy };
                        update = Update::Answer(Answer::Local(Arc::new(LocalText { secrecy, ..text })));
                        output = Some(seen);
                        self.written.insert(file.query.clone(), seen.clone());
                    } else if file.is_item && seen.output.skipped.is_empty() && matches!(update, Update::Answer(_)) {
                        update = Update::Answer(Answer::Absent);
                        output = Some(seen);
                    } else {
                        raise(&mut update, Some(left_by(writer)));
                    }
                }
                writer => {
                    let others = writers.unknown.iter().copied().filter(|it| readers != [it.id]);
                    let silent: Vec<_> = writer.into_iter().chain(others).collect();
                    if writers.progressing && silent.iter().any(|it| !it.blocker.is_lasting(watches)) {
                        continue;
                    }
                    if silent.is_empty() {
                        plain.push(*id);
                    }
                    raise(&mut update, silent.into_iter().map(left_by).max());
                }
            }
            if let (Query::Include(_), Update::Answer(Answer::Local(text))) = (&file.query, &mut update)
                && writers.known.contains_key(path)
            {
                Arc::make_mut(text).is_output = true;
            }
            let before = file.shown.replace(update.clone());
            if before.as_ref() != Some(&update) {
                let secrecy = |update: &Update| match update {
                    Update::Answer(answer) => answer.secrecy(&file.query),
                    _ => Secrecy::Public,
                };
                let is_reclassified = before.is_some_and(|before| secrecy(&before) != secrecy(&update));
                let inconsistent = if output.is_some() || is_reclassified { readers } else { Vec::new() };
                let relays_lease = output.is_some_and(|it| it.answers.has_expiring());
                changes.push(FileChange { id: *id, update, inconsistent, relays_lease });
            }
        }
        self.plain.extend(plain.iter().filter_map(|id| self.files.remove_entry(id)));
        changes
    }
}

fn text_of(update: &Update) -> Option<&[u8]> {
    match update {
        Update::Answer(Answer::Local(text)) => Some(&text.bytes),
        _ => None,
    }
}

/// How secret a file may be that `writer` has left on disk. What an earlier run left there may be anything.
fn left_by(writer: &TemplateState) -> Secrecy {
    let outputs = writer.live().into_iter().chain(writer.next());
    outputs.map(|it| it.output.secrecy).max().unwrap_or(Secrecy::Secret)
}

/// Makes what was read from disk at least as secret as the output of the template that writes there.
fn raise(update: &mut Update, secrecy: Option<Secrecy>) {
    if let (Update::Answer(Answer::Local(text)), Some(secrecy)) = (update, secrecy) {
        let text = Arc::make_mut(text);
        text.secrecy = text.secrecy.max(secrecy);
        text.relays_secret = secrecy == Secrecy::Secret;
    }
}

impl<'a> Writers<'a> {
    fn new(
        real_paths: &'a HashMap<PathBuf, PathBuf>,
        files: &BTreeMap<WatchId, LocalFile>,
        templates: &'a Templates,
        watches: &Watches,
    ) -> Self {
        let mut writers =
            Self { known: HashMap::default(), unknown: Vec::new(), progressing: false, are_located: true };
        let data = files.values().filter(|it| !matches!(it.query, Query::Template(_)));
        let withheld: HashSet<_> = data.filter(|it| it.shown.is_none()).map(|it| &it.query).collect();
        for template in templates.values() {
            let outputs = template.live().into_iter().chain(template.next());
            let side_files = outputs.flat_map(|it| &it.output.side_files).map(|file| &file.path);
            let destination = template.spec.destination.as_ref().map(|it| &it.path);
            writers.known.extend(side_files.chain(destination).map(|path| (real(real_paths, path), template)));
            if template.next().is_some() {
                continue;
            }
            let is_located = destination.is_none_or(|path| real_paths.contains_key(path));
            writers.are_located &= is_located;
            if !is_located || may_write_side_files(template, watches) {
                writers.unknown.push(template);
            }
            let is_coming = |wait: &Wait| matches!(wait, Wait::Unanswered(query) if !withheld.contains(query));
            writers.progressing |= template.schedule.staleness().is_some()
                || !template.blocker.is_lasting(watches) && template.blocker.waits.iter().any(is_coming);
        }
        writers
    }

    /// The template that writes the file, the folder of items that it is in, or the file that it is the backup of.
    fn of(&self, path: &Path) -> Option<&'a TemplateState> {
        let backed_up = (path.extension() == Some("bak".as_ref())).then(|| path.with_extension(""));
        path.ancestors().take(2).chain(backed_up.as_deref()).find_map(|path| self.known.get(path).copied())
    }
}

fn real<'a>(real_paths: &'a HashMap<PathBuf, PathBuf>, path: &'a PathBuf) -> &'a Path {
    real_paths.get(path).unwrap_or(path)
}

/// The name of the file at `path` within a destination. It is empty for the destination itself.
fn name_within<'a>(to: &Destination, path: &'a Path, real_paths: &HashMap<PathBuf, PathBuf>) -> Option<&'a str> {
    path.strip_prefix(real(real_paths, &to.path)).ok()?.to_str()
}

/// All that the file at `path` holds once this output is live, if that is known.
fn content(rendered: &RenderedOutput, path: &Path, real_paths: &HashMap<PathBuf, PathBuf>) -> Option<LocalText> {
    let output = &rendered.output;
    let (bytes, mode) = match output.side_files.iter().rfind(|file| real(real_paths, &file.path) == path) {
        Some(file) if file.append => return None,
        Some(file) => (&file.bytes, file.mode),
        None => {
            let to = rendered.spec.destination.as_ref()?;
            match name_within(to, path, real_paths)? {
                "" if to.items => return None,
                "" => (&output.bytes, to.mode),
                name => (output.items.get(name)?, to.mode),
            }
        }
    };
    let is_private = mode.map_or(rendered.spec.env.is_some(), |mode| mode & 0o004 == 0);
    let secrecy = if is_private { Secrecy::Secret } else { output.secrecy };
    Some(LocalText { bytes: bytes.clone(), secrecy, relays_secret: output.is_secret(), is_output: true })
}

fn may_write_side_files(template: &TemplateState, watches: &Watches) -> bool {
    template.spec.syntax == Syntax::Go
        && match &template.spec.source {
            TemplateSource::Inline { text, .. } => SideFile::may_come_from(text.as_bytes()),
            TemplateSource::File(path) => match watches.answer_to(&Query::Template(path.clone())) {
                Some(Answer::Local(text)) => SideFile::may_come_from(&text.bytes),
                Some(_) => false,
                None => true,
            },
            TemplateSource::Mapping(_) => false,
        }
}
