mod env;
mod filters;
mod fuzz;
mod lookups;
mod mistakes;
mod silent;
mod waiting;

use std::sync::Arc;

use bytes::Bytes;

use crate::config::{self, Destination, EnvFormat, TemplateSource};
use crate::model::{Answer, Instance, Query, Secrecy, Snapshot};
use crate::template::{Error, Host, Inputs, Inspection, Outcome, Output, Pass, Rendered, Template};

/// A template, and a world that answers its queries by their logged names, one pass at a time.
struct Bench {
    template: Template,
    world: Vec<(String, Answer)>,
    answers: Snapshot,
    /// What each pass asked for that no earlier one had.
    asked: Vec<Vec<String>>,
}

fn bench(text: &str) -> Bench {
    Bench::new(text, |_| {})
}

fn env_bench(text: &str) -> Bench {
    Bench::new(text, |spec| spec.env = Some(EnvFormat::Dotenv))
}

fn to_folder(spec: &mut config::Template) {
    spec.destination = Some(Destination { items: true, ..Destination::new("out".into()) });
}

fn instance(id: &str, address: &str, port: u16) -> Arc<Instance> {
    Arc::new(Instance { id: id.into(), address: address.into(), port, ..Instance::default() })
}

fn two_instances() -> Answer {
    Answer::Instances([instance("a", "10.0.0.1", 80), instance("b", "::1", 81)].into())
}

impl Bench {
    fn new(text: &str, adjust: impl FnOnce(&mut config::Template)) -> Self {
        let mut spec = config::Template::new(TemplateSource::File("t/main.j2".into()));
        adjust(&mut spec);
        let text = Answer::local(text.to_owned(), Secrecy::Public);
        let answers = [(Query::Template("t/main.j2".into()), text)].into_iter().collect();
        Self { template: Template::new(spec), world: Vec::new(), answers, asked: Vec::new() }
    }

    fn with(mut self, query: &str, answer: Answer) -> Self {
        self.answers.retain(|known, _| known.to_string() != query);
        self.world.insert(0, (query.into(), answer));
        self
    }

    fn key(self, path: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(&format!("key {path}"), Answer::Text(Bytes::copy_from_slice(value.as_ref())))
    }

    fn file(self, name: &str, text: &str) -> Self {
        self.with(&format!("file t/{name}"), Answer::local(text.to_owned(), Secrecy::Public))
    }

    fn inputs(&self) -> Inputs {
        let host = Host { env: [("REGION".into(), "north".into())].into(), ..Host::default() };
        Inputs { answers: Arc::new(self.answers.clone()), host: Arc::new(host), ..Inputs::default() }
    }

    /// Whether anything was new.
    fn answer(&mut self, reads: &[Query]) -> bool {
        let mut new = Vec::new();
        for query in reads {
            self.answers.entry(query.clone()).or_insert_with(|| {
                let name = query.to_string();
                let known = self.world.iter().find(|(known, _)| *known == name);
                new.push(name);
                known.map_or(Answer::Absent, |(_, answer)| answer.clone())
            });
        }
        let any = !new.is_empty();
        self.asked.extend(any.then_some(new));
        any
    }

    /// On a stack as large as the program's.
    fn settle(&mut self) -> Rendered {
        let passes = || loop {
            let rendered = self.template.render(&self.inputs());
            if !self.answer(&rendered.reads) {
                return rendered;
            }
        };
        let thread = std::thread::Builder::new().stack_size(crate::template::STACK_SIZE);
        std::thread::scope(|scope| thread.spawn_scoped(scope, passes).unwrap().join().unwrap())
    }

    fn output(&mut self) -> Output {
        match self.settle().outcome {
            Outcome::Ready(output) => output,
            Outcome::Failed(error) => panic!("{error}"),
            Outcome::Waiting(waits) => panic!("{waits:?}"),
        }
    }

    fn text(&mut self) -> String {
        String::from_utf8(self.output().bytes.to_vec()).unwrap()
    }

    fn error(&mut self) -> Error {
        match self.settle().outcome {
            Outcome::Failed(error) => error,
            other => panic!("{other:?}"),
        }
    }

    /// The error's first line.
    fn failure(&mut self, mistake: bool) -> String {
        let error = self.error();
        assert_eq!(error.is_mistake(), mistake, "{error}");
        headline(&error)
    }

    fn inspect(&mut self) -> Inspection {
        loop {
            let mut pass = Pass::new(self.inputs());
            let inspection = self.template.inspect(&mut pass);
            if !self.answer(&pass.finish(Ok(Output::default())).reads) {
                return inspection;
            }
        }
    }
}

fn headline(error: &Error) -> String {
    error.to_string().lines().next().unwrap().to_owned()
}

/// Reports every case that differs, not the first alone.
#[track_caller]
fn assert_cases(cases: &[(&str, &str)], run: impl Fn(&str) -> String) {
    let results = cases.iter().map(|(input, wanted)| (input, wanted, run(input)));
    let wrong: Vec<_> = results.filter(|(_, wanted, got)| got != *wanted).collect();
    assert!(wrong.is_empty(), "input, wanted, got: {wrong:#?}");
}
