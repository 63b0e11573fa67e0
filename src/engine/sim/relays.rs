//! Seeded random histories of a task whose variables come through files: a folder of items, a file that gains and loses
//! its writer, and a chain of files that each name the next. News from the disk comes late.

use super::templates::template;
use super::world::{Files, Pace, Seen, World};
use crate::config::{Config, Syntax, Task, Template, Window};
use crate::engine::fixtures::secs;
use crate::engine::{Event, StoredState};
use crate::model::{Answer, Secrecy, Vars};

const HISTORIES: u64 = 200;
const WRITTEN: [(&str, &str); 3] = [("x", "out/x"), ("y", "out/y"), ("note", "note")];

const ITEMS: &str = "{% for name in 'xy' if key(name, default='') %}\
    {% call emit(name) %}{{ key(name) }}{% endcall %}{% endfor %}";
const READER: &str = "x={{ file('out/x', default='none') }}\n\
    y={{ file('out/y', default='none') }}\n\
    note={{ file('note', default='none') }}\n\
    {% set at = namespace(name='link0') %}\
    {% for _ in range(LINKS) %}{% set at.name = file(at.name) %}{% endfor %}\
    end={{ at.name }}";

struct History {
    world: World,
    rng: fastrand::Rng,
    links: usize,
    settle: Option<Window>,
    has_note_writer: bool,
    /// What the keys are, and what the last link of the chain holds. An empty one is absent.
    data: Vars,
    /// The written files, as the engine was last told of them.
    told: Files,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut time = |options: &[f64]| secs(*rng.choice(options).unwrap());
        let pace = Pace { render: time(&[0.0, 0.05]), disk: time(&[0.0, 0.3]), ..Pace::default() };
        let links = if rng.u8(..8) == 0 { 40 } else { 2 };
        let settle = rng.bool().then_some(Window { min: secs(0.0), max: secs(0.0) });
        let mut world = World::new(config(links, settle, false), seed, StoredState::default());
        world.pace = pace;
        for link in 1..links {
            world.set(&format!("f:link{}", link - 1), on_disk(&format!("link{link}")));
        }
        let (data, told) = Default::default();
        let mut history = Self { world, rng, links, settle, has_note_writer: false, data, told };
        ["x", "y", "note", "end"].into_iter().for_each(|name| history.set(name, "0"));
        history.calm();
        history
    }

    fn set(&mut self, name: &str, value: &str) {
        match (name, value) {
            ("end", _) => self.world.set(&format!("f:link{}", self.links - 1), on_disk(value)),
            (_, "") => self.world.set(&format!("k:{name}"), Answer::Absent),
            _ => self.world.set(&format!("k:{name}"), Answer::Text(value.to_owned().into())),
        }
        self.data.insert(name.to_owned(), value.to_owned());
    }

    fn step(&mut self) {
        let value = self.rng.u8(..3).to_string();
        match self.rng.choice(["x", "x", "y", "y", "note", "end", "reload"]).unwrap() {
            "reload" => {
                self.calm();
                self.has_note_writer = !self.has_note_writer;
                self.world.send(Event::Reconfigured(Box::new(config(self.links, self.settle, self.has_note_writer))));
            }
            name @ ("x" | "y") if self.rng.bool() => self.set(name, ""),
            name => self.set(name, &value),
        }
    }

    fn wait(&mut self, tenths: u32) {
        for _ in 0..tenths {
            self.world.run_for(0.1);
            for (_, path) in WRITTEN {
                let text = self.world.files.get(path).cloned();
                if self.told.get(path) != text.as_ref() && self.rng.u8(..4) == 0 {
                    self.world.set(&format!("f:{path}"), text.as_deref().map_or(Answer::Absent, on_disk));
                    self.told.remove(path);
                    self.told.extend(text.map(|text| (path.to_owned(), text)));
                }
            }
        }
    }

    fn starts(&self) -> impl Iterator<Item = (&Vars, &Files)> {
        self.world.diary.iter().filter_map(|(_, seen)| match seen {
            Seen::Spawned { vars, files, .. } => Some((vars, files)),
            _ => None,
        })
    }

    fn calm(&mut self) {
        self.wait(200);
        let (task, _) = self.starts().last().expect("the task has not started");
        for (name, value) in self.data.iter().filter(|(name, _)| *name != "note" || self.has_note_writer) {
            assert_eq!(task[name], if value.is_empty() { "none" } else { value }, "[stale] {name} has not arrived");
        }
    }
}

fn on_disk(text: &str) -> Answer {
    Answer::local(text.to_owned(), Secrecy::Sensitive)
}

fn config(links: usize, settle: Option<Window>, has_note_writer: bool) -> Config {
    let jinja = |destination, text: &str| Template { syntax: Syntax::Jinja, settle, ..template(destination, text) };
    let mut templates = vec![jinja("task.env", &READER.replace("LINKS", &links.to_string())), jinja("out", ITEMS)];
    templates.extend(has_note_writer.then(|| jinja("note", "{{ key('note') }}")));
    templates[1].destination.as_mut().unwrap().items = true;
    Config { templates, task: Some(Task::new(vec!["task".into()])), ..Config::default() }
}

fn play(seed: u64) {
    let mut history = History::new(seed);
    for _ in 0..history.rng.u32(1..16) {
        history.step();
        let tenths = history.rng.choice([0, 1, 3, 15, 40]).unwrap();
        history.wait(tenths);
    }
    history.calm();
    for (vars, files) in history.starts() {
        for (name, path) in WRITTEN {
            let on_disk = files.get(path).map_or("none", String::as_str);
            assert_eq!(vars[name], on_disk, "[together] the task starts on another {path} than is on disk");
        }
    }
}

#[test]
fn a_task_always_starts_on_what_its_generation_has_put_in_the_files() {
    super::seeds::each(HISTORIES, play);
}
