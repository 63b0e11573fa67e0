//! What the real engine can't be asked: waiting, errors, limits, settings and `check`. What it can is in tests/corpus.

mod certificates;
mod errors;
mod fuzz;
mod inspect;
mod limits;
mod lookups;
mod reference;
mod sockaddr;
mod sprig;
mod waiting;

use std::sync::Arc;

use crate::config::{self, GoOptions, TemplateSource};
use crate::model::{Answer, Instance, Query, consul};
use crate::template::{Inputs, Outcome, Output, Rendered, Template};

fn template(text: &str, go: GoOptions) -> Template {
    let source = TemplateSource::Inline { name: "t".to_owned(), text: text.to_owned() };
    Template::new(config::Template { go, ..config::Template::new(source) })
}

/// Renders with the answers that `answer` gives to the queries, by the way that those are shown, until it has no more.
fn render_with(text: &str, go: GoOptions, answer: impl Fn(&str) -> Option<Answer>) -> Rendered {
    let (mut template, mut inputs) = (template(text, go), Inputs::default());
    loop {
        let rendered = template.render(&inputs);
        let unanswered = rendered.reads.iter().filter(|query| !inputs.answers.contains_key(*query));
        let news: Vec<_> = unanswered.filter_map(|query| Some((query.clone(), answer(&query.to_string())?))).collect();
        if news.is_empty() {
            return rendered;
        }
        Arc::make_mut(&mut inputs.answers).extend(news);
    }
}

fn render(text: &str) -> Rendered {
    render_with(text, GoOptions::default(), |_| None)
}

#[track_caller]
fn output(rendered: Rendered) -> Output {
    match rendered.outcome {
        Outcome::Ready(output) => output,
        other => panic!("no output: {other:?}"),
    }
}

#[track_caller]
fn printed(rendered: Rendered) -> String {
    String::from_utf8(output(rendered).bytes.into()).unwrap()
}

#[track_caller]
fn failure(rendered: Rendered) -> String {
    match rendered.outcome {
        Outcome::Failed(error) => error.to_string(),
        other => panic!("no failure: {other:?}"),
    }
}

fn shown(queries: &[Query]) -> Vec<String> {
    queries.iter().map(Query::to_string).collect()
}

fn text(text: &'static str) -> Answer {
    Answer::Text(text.into())
}

fn instances(ids: &[&str]) -> Answer {
    let origin = crate::model::Origin::Consul(consul::Details::default());
    let instance = |id: &&str| Arc::new(Instance { id: (*id).into(), origin: origin.clone(), ..Instance::default() });
    Answer::Instances(ids.iter().map(instance).collect())
}

/// Runs `test` on a stack of the size that renders get.
fn on_render_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(64 << 20).spawn(test).unwrap().join().unwrap();
}
