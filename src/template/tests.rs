//! What holds in both languages.

use std::sync::Arc;

use super::{Inputs, Outcome, Output, Template};
use crate::config::{self, EnvFormat, Syntax, TemplateSource};
use crate::model::{Answer, Query};

const SYNTAXES: [Syntax; 2] = [Syntax::Go, Syntax::Jinja];

fn template(syntax: Syntax, text: &str, env: Option<EnvFormat>) -> Template {
    let source = TemplateSource::Inline { name: "t".to_owned(), text: text.to_owned() };
    Template::new(config::Template { syntax, env, ..config::Template::new(source) })
}

#[track_caller]
fn ready(outcome: Outcome) -> Output {
    match outcome {
        Outcome::Ready(output) => output,
        other => panic!("{other:?}"),
    }
}

/// The outcomes for a file that is known to be secret before the pass, after it, and not at all.
fn with_file(template: &mut Template, content: &'static str) -> [Outcome; 3] {
    let answers = [(Query::File("dir/pw".into()), Answer::Text(content.into()))];
    let open = Inputs { answers: Arc::new(answers.into_iter().collect()), ..Inputs::default() };
    let known = Inputs { secret_files: Arc::new(["dir".into()].into()), ..open.clone() };
    let mut outcomes = [&known, &open, &open].map(|inputs| template.render(inputs).outcome);
    outcomes[1].mark_secret();
    outcomes
}

const KEY_FROM_FILE: [&str; 2] = ["export KEY ={{ file \"dir/pw\" }}\n", "export KEY ={{ file('dir/pw') | safe }}\n"];

#[test]
fn a_name_that_a_secret_may_have_made_is_not_public() {
    for (syntax, text) in SYNTAXES.into_iter().zip(KEY_FROM_FILE) {
        let outputs = with_file(&mut template(syntax, text, Some(EnvFormat::Dotenv)), "one\nZq7==").map(ready);
        assert!(outputs.iter().all(|output| output.vars.as_ref().unwrap().len() == 2 && output.is_public_name("KEY")));
        assert_eq!(outputs.map(|output| output.is_public_name("Zq7")), [false, false, true]);
    }
}

#[test]
fn an_error_quotes_no_name_that_a_secret_may_have_made() {
    for (syntax, text) in SYNTAXES.into_iter().zip(KEY_FROM_FILE) {
        let mut template = template(syntax, text, Some(EnvFormat::Sh));
        let errors = with_file(&mut template, "one\nZq7/x==").map(|outcome| format!("{outcome:?}"));
        assert!(errors.iter().all(|error| error.contains("that the sh format can't carry")), "{errors:?}");
        assert_eq!(errors.map(|error| error.contains("Zq7")), [false, false, true]);
        let errors = with_file(&mut template, r#""\u0000""#).map(|outcome| format!("{outcome:?}"));
        assert!(errors.iter().all(|error| error.contains("variable KEY holds a NUL")), "{errors:?}");
    }
}

#[test]
fn debugging_output_is_withheld_whenever_the_secret_becomes_known() {
    let mut dump = template(Syntax::Go, r#"{{ file "dir/pw" | spew_dump }}"#, None);
    let warnings = with_file(&mut dump, "Zq7").map(|outcome| ready(outcome).warnings.concat());
    assert_eq!(warnings.map(|warning| warning.contains("Zq7")), [false, false, true]);

    let mut failing = template(Syntax::Go, r#"{{ file "dir/pw" | spew_dump }}{{ divide 0 1 }}"#, None);
    assert_eq!(with_file(&mut failing, "Zq7").map(|it| format!("{it:?}").contains("Zq7")), [false, false, true]);
}
