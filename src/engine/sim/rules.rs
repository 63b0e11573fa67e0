//! One rule a test, in virtual time.

mod applying;
mod controls;
mod credentials;
mod local_files;
mod missing;
mod ordering;
mod reloading;
mod rolling_back;
mod settling;
mod sources;
mod sticky;
mod targets;

use super::templates::template;
use super::world::{Seen, World};
use crate::config::{Command, Config, OnChange, Task};
use crate::engine::{StoredState, Time};
use crate::model::Answer;

/// A task with one env template.
fn wrapper(words: &str) -> Config {
    Config {
        templates: vec![template("task.env", words)],
        task: Some(Task::new(vec!["task".into()])),
        ..Config::default()
    }
}

/// The same with a real template.
fn jinja_wrapper(text: &str) -> Config {
    let mut config = wrapper(text);
    config.templates[0].syntax = crate::config::Syntax::Jinja;
    config
}

/// Templates with no task: each a destination, its words and its command.
fn watcher(templates: &[(&str, &str, Option<&str>)]) -> Config {
    let with_command = |(name, words, command): &(&str, &str, Option<&str>)| crate::config::Template {
        command: command.map(Command::shell),
        on_change: OnChange::Nothing,
        ..template(name, words)
    };
    Config { templates: templates.iter().map(with_command).collect(), ..Config::default() }
}

/// A world in which the keys `x` and `y` are 0, before any time has passed.
fn world(config: Config) -> World {
    let mut world = World::new(config, 1, StoredState::default());
    world.pace.exact = true;
    world.put("k:x", "0");
    world.put("k:y", "0");
    world
}

/// The same, ten seconds on.
fn started(config: Config) -> World {
    let mut world = world(config);
    world.run_for(10.0);
    world
}

impl World {
    fn put(&mut self, word: &str, value: &str) {
        let (value, is_file) = (value.to_owned(), word.starts_with("f:"));
        self.set(
            word,
            if is_file { Answer::local(value, crate::model::Secrecy::Sensitive) } else { Answer::Text(value.into()) },
        );
    }

    fn put_then(&mut self, word: &str, value: &str, seconds: f64) {
        self.put(word, value);
        self.run_for(seconds);
    }

    /// When each thing of a kind was seen, in seconds.
    fn times(&self, kind: impl Fn(&Seen) -> bool) -> Vec<f64> {
        let millis = |time: &Time| time.as_millis() as f64 / 1000.0;
        self.diary.iter().filter(|(_, seen)| kind(seen)).map(|(time, _)| millis(time)).collect()
    }

    fn starts(&self) -> Vec<f64> {
        self.times(|seen| matches!(seen, Seen::Spawned { .. }))
    }

    fn runs(&self, wanted: &str) -> Vec<f64> {
        self.times(|seen| matches!(seen, Seen::Run { command, .. } if command == wanted))
    }

    fn exit(&self) -> Option<u8> {
        self.diary.iter().find_map(|(_, seen)| if let Seen::Exit(status) = seen { Some(*status) } else { None })
    }

    /// The value of a variable at each start.
    fn saw(&self, name: &str) -> Vec<&str> {
        let starts = self
            .diary
            .iter()
            .filter_map(|(_, seen)| if let Seen::Spawned { vars, .. } = seen { Some(vars) } else { None });
        starts.map(|vars| &*vars[name]).collect()
    }

    fn logged(&self, text: &str) -> usize {
        let has_it = |seen: &Seen| match seen {
            Seen::Note(note) => note.message.contains(text),
            Seen::Generation(line) => line.contains(text),
            _ => false,
        };
        self.times(has_it).len()
    }
}
