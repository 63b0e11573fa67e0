//! The simulation's templates, and a worker that renders them.
//!
//! A template here is a list of words: `s:NAME` reads a service, `k:NAME` a key that must exist, `v:NAME` a secret,
//! `w:NAME` an issued secret, `l:NAME` a lease, `f:NAME` a file, and `all` the catalog and each service in it.
//! `50>WORD` reads the word at the end of a chain of 50 lookups. A key with the value `bad` fails the render, and one
//! with the value `invalid` fails validation. `blank` renders as nothing, and a task that is started on `crash` fails
//! after a second.

use std::sync::{Arc, mpsc};

use crate::config::{self, Destination, EnvFormat, TemplateSource};
use crate::engine::fixtures::{consul, key, service};
use crate::engine::{RenderRequest, RenderResult, TemplateId};
use crate::model::{Answer, Labels, Query, Snapshot, Vars, consul::Item, vault};
use crate::template::{Error, Inputs, Lookahead, Output, Pass, Rendered};

pub fn template(destination: &str, words: &str) -> config::Template {
    let mut template = config::Template::new(TemplateSource::Inline { name: destination.into(), text: words.into() });
    template.destination = Some(Destination::new(destination.into()));
    template.env = destination.ends_with(".env").then_some(EnvFormat::Dotenv);
    template
}

pub fn query(word: &str) -> Query {
    match word.split_once(':') {
        Some(("s", name)) => service(name),
        Some(("k", name)) => key(name),
        Some(("v" | "l", path)) => Query::Vault(vault::Query::Read { path: path.into(), params: Labels::default() }),
        Some(("w", path)) => Query::Vault(vault::Query::Write { path: path.into(), data: Labels::default() }),
        Some(("f", path)) => Query::File(path.into()),
        _ => consul(Item::Services),
    }
}

pub fn show(answer: &Answer) -> String {
    match answer {
        Answer::Instances(list) => list.iter().map(|it| format!("{}:{}", it.id, it.port)).collect::<Vec<_>>().join(","),
        Answer::Services(list) => list.iter().map(|it| it.name.clone()).collect::<Vec<_>>().join(","),
        Answer::Text(text) => String::from_utf8_lossy(text).into_owned(),
        Answer::Local(text) => String::from_utf8_lossy(&text.bytes).into_owned(),
        _ => String::new(),
    }
}

/// Each word's value is a variable named after it. The text is the values, joined by spaces.
pub fn render(spec: &config::Template, inputs: &Inputs) -> Rendered {
    let TemplateSource::Inline { text, .. } = &spec.source else { panic!("a file") };
    if spec.syntax == config::Syntax::Jinja {
        return crate::template::Template::new(spec.clone()).render(inputs);
    }
    let mut pass = Pass::new(inputs.clone());
    let mut words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
    let mut vars = Vars::new();
    while let Some(word) = words.pop() {
        let links = word.split_once('>').map_or(0, |(links, _)| links.parse().unwrap());
        let mut at = String::new();
        let mut follow = |link| pass.read(key(&format!("link{link}{at}"))).map(|answer| at += &show(&answer));
        if !(0..links).all(|link| follow(link).is_some()) {
            continue;
        }
        let value = pass.require(query(word.rsplit('>').next().unwrap())).map(|it| show(&it)).unwrap_or_default();
        if word == "all" {
            words.extend(value.split_terminator(',').map(|name| format!("s:{name}")));
        }
        vars.insert(word.rsplit(':').next().unwrap().to_owned(), value.replace("blank", ""));
    }
    let bytes = vars.values().cloned().collect::<Vec<_>>().join(" ");
    vars.remove("comment");
    let result = match vars.values().any(|value| value == "bad") {
        true => Err(Error::at_run_time(spec.name(), "bad value")),
        false if spec.env.is_some() => Ok(Output::env(bytes, vars)),
        false => Ok(Output::text(bytes)),
    };
    pass.finish(result)
}

/// A render under way. It can't block for an answer, so it starts over with each one that it is given.
pub struct Worker {
    pub requests: Vec<RenderRequest>,
    pub inputs: Inputs,
    /// What the passes have asked for so far, with the answer if one came.
    pub asked: Vec<(TemplateId, Query, Option<Answer>)>,
}

impl Worker {
    /// The error is the next question, which is added to `asked`.
    pub fn run(&mut self) -> Result<Vec<RenderResult>, (TemplateId, Query)> {
        let mut results = Vec::new();
        for request in &self.requests {
            let own = self.asked.iter().filter(|(template, ..)| *template == request.template);
            let supplied: Snapshot =
                own.clone().filter_map(|(_, query, it)| Some((query.clone(), it.clone()?))).collect();
            let (sender, questions) = mpsc::channel();
            let ask = move |query: &Query| {
                sender.send(query.clone()).unwrap();
                supplied.get(query).cloned()
            };
            let lookahead = Some(Lookahead { lookups: request.lookahead, ask: Arc::new(ask) });
            let result = request.run(&Inputs { lookahead, ..self.inputs.clone() }, |it| render(&request.spec, it));
            if let Some(query) = questions.try_iter().nth(own.count()) {
                self.asked.push((request.template, query.clone(), None));
                return Err((request.template, query));
            }
            let real_paths = result.paths(&request.spec).map(|path| (path.clone(), path.clone())).collect();
            results.push(RenderResult { real_paths, ..result });
        }
        Ok(results)
    }
}
