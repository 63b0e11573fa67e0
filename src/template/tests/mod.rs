//! What holds in both languages.

mod go_env;
mod reuse;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Host, Inputs, Lookahead, Outcome, Output, Template, Wait};
use crate::config::{self, EnvFormat, Syntax, TemplateSource};
use crate::model::{Answer, Instance, Listed, Query, Secrecy, vault};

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

/// The outcomes for a file that is a secret, one that may be, and one that is known to be public.
fn with_file(template: &mut Template, content: &'static str) -> [Outcome; 3] {
    [Secrecy::Secret, Secrecy::Sensitive, Secrecy::Public].map(|secrecy| {
        let answers = [(Query::File("dir/pw".into()), Answer::local(content, secrecy))];
        template.render(&Inputs { answers: Arc::new(answers.into_iter().collect()), ..Inputs::default() }).outcome
    })
}

const KEY_FROM_FILE: [&str; 2] =
    ["export KEY =1\n{{ file \"dir/pw\" }}\n", "export KEY =1\n{{ file('dir/pw') | safe }}\n"];

#[test]
fn a_name_that_a_secret_may_have_made_is_not_public() {
    for (syntax, text) in SYNTAXES.into_iter().zip(KEY_FROM_FILE) {
        let outputs = with_file(&mut template(syntax, text, Some(EnvFormat::Dotenv)), "Zq7==").map(ready);
        assert!(outputs.iter().all(|output| output.vars.as_ref().unwrap().len() == 2 && output.is_public_name("KEY")));
        assert_eq!(outputs.map(|output| output.is_public_name("Zq7")), [false, false, true]);
    }
}

#[test]
fn an_error_quotes_no_name_that_a_secret_may_have_made() {
    for (syntax, text) in SYNTAXES.into_iter().zip(KEY_FROM_FILE) {
        let mut template = template(syntax, text, Some(EnvFormat::Sh));
        let errors = with_file(&mut template, "Zq7/x==").map(|outcome| format!("{outcome:?}"));
        assert!(errors.iter().all(|error| error.contains("that the sh format can't carry")), "{errors:?}");
        assert_eq!(errors.map(|error| error.contains("Zq7")), [false, false, true]);
        let errors = with_file(&mut template, r#"KEY="\u0000""#).map(|outcome| format!("{outcome:?}"));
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

/// Renders with the answers that `answer` gives to the queries, by the way that those are shown.
fn settle(template: &mut Template, mut inputs: Inputs, answer: impl Fn(&str) -> Option<Answer>) -> Outcome {
    loop {
        let rendered = template.render(&inputs);
        let unanswered = rendered.reads.iter().filter(|query| !inputs.answers.contains_key(*query));
        let news: Vec<_> = unanswered.filter_map(|query| Some((query.clone(), answer(&query.to_string())?))).collect();
        if news.is_empty() {
            return rendered.outcome;
        }
        Arc::make_mut(&mut inputs.answers).extend(news);
    }
}

fn printed(output: &Output) -> &str {
    str::from_utf8(&output.bytes).unwrap()
}

/// One for each letter, as its id.
fn instances(ids: &str) -> Answer {
    let instance =
        |id: char| Instance { id: id.to_string().into(), name: "web".into(), node: "n".into(), ..Instance::default() };
    Answer::Instances(ids.chars().map(instance).map(Arc::new).collect())
}

/// A replica that keeps its picks.
#[derive(Default)]
struct Replica(Inputs);

impl Replica {
    fn named(name: impl ToString) -> Self {
        Self(Inputs { replica: name.to_string(), ..Inputs::default() })
    }

    fn render(&mut self, syntax: Syntax, text: &str, answer: impl Fn(&str) -> Answer) -> String {
        let output = ready(settle(&mut template(syntax, text, None), self.0.clone(), |query| Some(answer(query))));
        self.0.picks = output.picks.clone();
        printed(&output).to_owned()
    }
}

const STICKY: [&str; 2] = [r#"{{ (service "web" | sticky).ID }}"#, "{{ (service('web') | sticky).id }}"];
const STICKY_TWO: [&str; 2] = [
    r#"{{ range service "web" | stickyN 2 }}{{ .ID }}{{ end }}"#,
    "{{ service('web') | sticky(2) | join(attribute='id') }}",
];

#[test]
fn a_pick_stays_while_it_is_listed_and_keeps_its_position() {
    for (syntax, text) in SYNTAXES.into_iter().zip(STICKY_TWO) {
        crate::config::fuzz::run(20, |random| {
            let (mut replica, mut before) = (Replica::named(random.u32(..)), String::new());
            for _ in 0..12 {
                let mut ids: String = "abcdefg".chars().filter(|_| random.u8(..4) > 0).collect();
                ids.push('h');
                let picks = replica.render(syntax, text, |_| instances(&ids));
                assert!(picks.len() == ids.len().min(2) && picks.chars().all(|id| ids.contains(id)));
                for (position, id) in before.char_indices().filter(|(_, id)| ids.contains(*id)) {
                    assert_eq!(picks.find(id), Some(position.min(picks.len() - 1)), "{before} to {picks} of {ids}");
                }
                before = picks;
            }
        });
    }
}

#[test]
fn new_picks_spread_over_the_instances_that_really_pass() {
    for (syntax, text) in SYNTAXES.into_iter().zip(STICKY) {
        let pick = |number| {
            let mut replica = Replica::named(number);
            replica.0.failing = Arc::new([("n".into(), "b".into())].into_iter().collect());
            replica.render(syntax, text, |_| instances("abcd"))
        };
        let picks: String = (0..60).map(pick).collect();
        assert!(!picks.contains('b') && "acd".chars().all(|id| picks.matches(id).count() > 10), "{picks}");
    }
    let in_order = "{{ (service('web') | sticky(spread=false)).id }}";
    assert!((0..9).all(|number| Replica::named(number).render(Syntax::Jinja, in_order, |_| instances("abcd")) == "a"));
}

#[test]
fn each_list_has_a_pick_of_its_own_which_outlives_an_edit() {
    let (all, tagged) = ("{{ (service('web') | sticky).id }}", "{{ (service('web', tag='t') | sticky).id }}");
    let others = "{{ (service('web') | rejectattr('id', 'in', 'ab') | sticky).id }}";
    for number in 0..9 {
        let mut replica = Replica::named(number);
        replica.render(Syntax::Jinja, &[all, tagged].concat(), |query| {
            instances(if query.ends_with("=t") { "b" } else { "a" })
        });
        let later = |query: &str| instances(if query.ends_with("=t") { "abc" } else { "abcd" });
        let edited = replica.render(Syntax::Jinja, &[tagged, "\n", all, all, others].concat(), later);
        assert!(["b\naac", "b\naad"].contains(&&*edited), "{edited}");
        assert!(replica.render(Syntax::Jinja, &[others, tagged].concat(), later).starts_with(&edited[4..]));
    }
}

#[test]
fn sticky_waits_on_an_empty_list() {
    for (syntax, text) in SYNTAXES.into_iter().zip(STICKY).chain(SYNTAXES.into_iter().zip(STICKY_TWO)) {
        let outcome = settle(&mut template(syntax, text, None), Inputs::default(), |_| Some(instances("")));
        let Outcome::Waiting(waits) = outcome else { panic!("{outcome:?}") };
        assert!(matches!(&waits[..], [Wait::TooFew { query, have: 0, need: 1 }] if query.to_string() == "service web"));
    }
}

#[test]
fn an_item_whose_lookup_is_refused_can_be_skipped() {
    let text = |more| format!("{{% for p in 'ab' %}}{{{{ secret(p{more}) is none }}}} {{% endfor %}}");
    let refused = Query::Vault(vault::Query::Read { path: "a".into(), params: Default::default() });
    let inputs = Inputs { refused: Arc::new([(refused.clone(), None)].into_iter().collect()), ..Inputs::default() };
    let answer = |query: &str| (query == "secret b").then(|| Answer::Secret(Arc::default()));
    let mut skipping = template(Syntax::Jinja, &text(", if_refused=none"), None);

    let output = ready(settle(&mut skipping, inputs.clone(), answer));
    assert_eq!(
        (printed(&output), &*output.warnings[0]),
        ("True False ", "goes on without secret a, which can't be read")
    );
    assert!(skipping.render(&inputs).reads.contains(&refused));
    let waiting = Outcome::Waiting(vec![Wait::Unanswered(refused)]);
    assert_eq!(settle(&mut skipping, Inputs::default(), answer), waiting);
    assert_eq!(settle(&mut template(Syntax::Jinja, &text(", default=none"), None), inputs, answer), waiting);
}

#[test]
fn no_name_in_the_catalog_stops_a_walk_of_it() {
    let mut names = ["web", "web@nowhere", "web|any", "a:b", "a/b", "a b", "a.", "a//b", "/a", "..", "a/../web", "a\n"];
    names.sort_unstable();
    let listed = names.map(|name| Listed { name: name.into(), tags: Vec::new() });
    let answer = |query: &str| match query.split_once("service ") {
        None => Some(Answer::Services(listed.clone().into())),
        Some((_, name)) => names.contains(&name.trim_end_matches(" status=any")).then(|| instances("a")),
    };
    let walks = [
        (Syntax::Go, "{{ range services }}{{ len (service .Name) }}{{ end }}"),
        (Syntax::Go, r#"{{ range $s := services }}{{ len (service (printf "%s|any" $s.Name)) }}{{ end }}"#),
        (Syntax::Go, r#"{{ range services }}{{ len (serviceNamed .Name "|any") }}{{ end }}"#),
        (Syntax::Go, "{{ range nomadServices }}{{ len (nomadService .Name) }}{{ end }}"),
        (Syntax::Jinja, "{% for s in services() %}{{ service(s.name) | length }}{% endfor %}"),
    ];
    let unreachable = ["a//b", "/a", "..", "a/../web", "a\n"];
    let wanted: String = names.iter().map(|name| if unreachable.contains(name) { '0' } else { '1' }).collect();
    for (syntax, text) in walks {
        let output = ready(settle(&mut template(syntax, text, None), Inputs::default(), answer));
        assert_eq!((printed(&output), output.warnings.len()), (&*wanted, unreachable.len()), "{text}");
    }
    let afterwards = r#"{{ range services }}{{ end }}{{ len (service "a:b") }}{{ service "web|any" }}"#;
    let mut afterwards = template(Syntax::Go, afterwards, None);
    let outcome = settle(&mut afterwards, Inputs::default(), |query| answer(query).filter(|_| !query.contains("web")));
    assert!(matches!(outcome, Outcome::Waiting(waits) if format!("{waits:?}").contains(r#"name: "web","#)));
}

#[test]
fn a_doubled_slash_is_one() {
    let texts = [
        r#"{{ key "a//b" }}{{ tree "//a//b//" }}{{ nomadVar "a//b" }}{{ secret "a//b" }}{{ secrets "a//b" }}"#,
        "{{ key('a//b') }}{{ tree('//a//b//') }}{{ nomad_var('a//b') }}{{ secret('a//b') }}{{ secrets('a//b') }}",
    ];
    for (syntax, text) in SYNTAXES.into_iter().zip(texts) {
        let reads = template(syntax, text, None).render(&Inputs::default()).reads;
        let wanted = ["key a/b", "keys under a/b/", "Nomad variable a/b", "secret a/b", "secrets under a/b/"];
        assert_eq!(Vec::from_iter(reads.iter().map(Query::to_string)), wanted);
    }
    let climbing = template(Syntax::Go, r#"{{ key "a/../../agent/self" }}"#, None).render(&Inputs::default());
    assert!(climbing.reads.is_empty() && matches!(climbing.outcome, Outcome::Failed(_)));
}

#[test]
fn inside_nomad_an_unset_node_attribute_says_how_to_pass_it_on() {
    let advice = r#"only Nomad's own templates get attr.cpu; give becalm's task env = { "attr.cpu" = "${attr.cpu}" }"#;
    let outcome = |syntax, text: &str, set: &[&str]| {
        let host = Host { env: set.iter().map(|name| (name.to_string(), "1".into())).collect(), ..Host::default() };
        template(syntax, text, None).render(&Inputs { host: host.into(), ..Inputs::default() }).outcome
    };
    let texts = [r#"{{ env "attr.cpu" }}{{ env "other" }}"#, "{{ env('attr.cpu', '') }}{{ env('other', '') }}"];
    for (syntax, text) in SYNTAXES.into_iter().zip(texts) {
        assert_eq!(ready(outcome(syntax, text, &["NOMAD_ALLOC_ID"])).warnings, [advice]);
        assert!(ready(outcome(syntax, text, &["NOMAD_ALLOC_ID", "attr.cpu"])).warnings.is_empty());
        assert!(ready(outcome(syntax, text, &[])).warnings.is_empty());
    }
    for (syntax, text) in SYNTAXES.into_iter().zip([r#"{{ mustEnv "attr.cpu" }}"#, "{{ env('attr.cpu') }}"]) {
        let Outcome::Failed(error) = outcome(syntax, text, &["NOMAD_ALLOC_ID"]) else { panic!() };
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn a_cancelled_render_fails_and_the_next_is_whole() {
    let texts = [
        (Syntax::Go, "{{ range 9000 }}x{{ end }}"),
        (Syntax::Jinja, "{% for _ in 'x' * 9000 %}x{% endfor %}"),
        (Syntax::Jinja, "{{ 'x' | regex_replace('x', 'x') }}"),
    ];
    for (syntax, text) in texts {
        let (mut template, inputs) = (template(syntax, text, None), Inputs::default());
        inputs.cancelled.store(true, Ordering::Relaxed);
        assert!(matches!(template.render(&inputs).outcome, Outcome::Failed(_)), "{text}");
        assert!(printed(&ready(template.render(&Inputs::default()).outcome)).starts_with('x'));
    }
}

/// The loops use up nearly all the steps, and leave those of a few searches through the text.
#[test]
fn a_regular_expression_that_rereads_its_text_runs_out_of_steps() {
    let texts = [
        r#"{{ $s := printf "%1000000d" 1 }}{{ range 395 }}{{ $_ := eq $s $s }}{{ end }}
           {{- sprig_repeat 100000 "A" | regexReplaceAll "PATTERN" "" | len }}"#,
        "{% set s = 'x' * 6400000 %}{% for _ in range(98) %}{% set t = s ~ '' %}{% endfor -%}
         {{ ('A' * 100000) | regex_replace('PATTERN', '') | length }}",
    ];
    for (syntax, text) in SYNTAXES.into_iter().zip(texts) {
        let outcome =
            |pattern| template(syntax, &text.replace("PATTERN", pattern), None).render(&Inputs::default()).outcome;
        assert_eq!(printed(&ready(outcome("[A-Z]{10}"))), "0");
        let Outcome::Failed(error) = outcome(".*[^A-Z]|[A-Z]{10}") else { panic!() };
        assert!(error.to_string().contains("steps"), "{error}");
    }
}

#[test]
fn a_service_lookup_takes_a_floor() {
    let texts = [
        r#"{{ service "a?floor=50" }}{{ nomadService "b?floor=25%@east" }}"#,
        "{{ service('a', floor=50) }}{{ nomad_service('b', floor='25%', region='east') }}",
    ];
    for (syntax, text) in SYNTAXES.into_iter().zip(texts) {
        let reads = template(syntax, text, None).render(&Inputs::default()).reads;
        let wanted = ["service a floor=50%", "Nomad service b floor=25% region=east"];
        assert_eq!(Vec::from_iter(reads.iter().map(Query::to_string)), wanted);
        let inspection = template(syntax, &text.replace("50", "101"), None).inspect(&mut Default::default());
        assert!(inspection.mistakes[0].to_string().contains("from 0% to 100%"));
    }
}

#[test]
fn a_file_that_was_read_ahead_leads_to_more_files_but_to_no_credential_or_plugin() {
    let file = |name: &str| Query::File(name.into());
    let ask = |query: &Query| Some(Answer::local(format!("{}x", query.path().unwrap().display()), Secrecy::Public));
    let inputs = Inputs { lookahead: Some(Lookahead { lookups: 10, ask: Arc::new(ask) }), ..Inputs::default() };
    for last in ["secret", "pkiCert", "plugin"] {
        let text = format!("{{{{ {last} (file (file \"a\")) }}}}");
        let rendered = template(Syntax::Go, &text, None).render(&inputs);
        assert_eq!(rendered.reads, [file("a"), file("ax")], "{last}");
        assert_eq!(rendered.outcome, Outcome::Waiting(["a", "ax"].map(|name| Wait::Unanswered(file(name))).into()));
    }
}
