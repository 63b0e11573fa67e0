//! A template that reuses turns of its loops gives what one does that runs them all.

use super::*;
use crate::config::fuzz;
use crate::model::Pair;
use crate::template::reuse::REUSED;

/// A template is a preamble, a loop's head, some of the parts, a loop over instances, a probe, and the tail.
struct Language {
    syntax: Syntax,
    preambles: &'static [&'static str],
    always: &'static str,
    heads: &'static [&'static str],
    parts: &'static [&'static str],
    /// These show what a preamble or a part has done.
    probes: &'static [&'static str],
    inner: &'static str,
    tail: &'static str,
}

const GO: Language = Language {
    syntax: Syntax::Go,
    preambles: &["", r#"{{ $k = key "b" }}"#],
    always: r#"{{ define "t" }}{{ key "b" }}{{ range service . }}{{ .Port }}{{ end }}{{ end }}
        {{- $k := key "a" }}{{ $n := 0 }}{{ $m := sprig_dict "v" (key "b") }}{{ $all := service "s0" }}{{ $i := 0 }}
        {{- $s := 0 }}{{ $pad := scratch }}{{ $once := loop 3 }}{{ $f := parseFloat (key "a") }}"#,
    heads: &[
        "{{ range $i, $s := services }}{{ if 1 }}",
        "{{ range $i, $s = services }}{{ with $s }}",
        "{{ range $tag, $some := services | byTag }}{{ range $s := $some }}{{ $tag }}",
        "{{ range 2 }}{{ range $s := services }}",
    ],
    parts: &[
        "{{ $k }}",
        "{{ $i }}",
        "{{ $f }}",
        "{{ $s.Tags }}",
        r#"{{ key "a" }}"#,
        r#"{{ keyOrDefault (print "k/" $s.Name) "-" }}"#,
        r#"{{ if eq $s.Name "s1" }}{{ key (print "k/" $s.Name) }}{{ end }}"#,
        "{{ $n = add $n 1 }}",
        "{{ $n }}",
        "{{ $m }}",
        r#"{{ if $s.Tags }}{{ $_ := sprig_set $m "v" $s.Name }}{{ end }}"#,
        r#"{{ if $s.Tags }}{{ scratch.Set "x" $s.Name }}{{ end }}"#,
        r#"{{ $pad.Get "x" }}"#,
        "{{ range $once }}{{ . }}{{ break }}{{ end }}",
        "{{ range $all }}{{ .Port }}{{ end }}",
        "{{ if $s.Tags }}{{ continue }}{{ end }}",
        "{{ if not (service $s.Name) }}{{ break }}{{ end }}",
        r#"{{ template "t" $s.Name }}"#,
        r#"{{ executeTemplate "t" $s.Name | toUpper }}"#,
        r#"{{ timestamp "unix" }}"#,
        "{{ sprig_randInt 0 99 }}",
        "{{ with service $s.Name }}{{ (sticky .).ID }}{{ end }}",
        r#"{{ writeToFile $s.Name "" "" "600" $k }}"#,
        r#"{{ file "part" | len }}"#,
        "{{ spew_dump $s.Name }}",
        r#"{{ if $s.Tags }}{{ with secret "pw" }}{{ .Data.v }}{{ end }}{{ end }}"#,
        r#"{{ range ls "k" }}{{ range service $s.Name }}{{ $k }}{{ end }}{{ .Value }}{{ end }}"#,
        r#"{{ divide (len (service $s.Name)) 6 }}"#,
    ],
    probes: &["", "{{ $k }}", "{{ $m }}"],
    inner: "{{ range service $s.Name }}{{ .ID }}:{{ .Port }} {{ end }}",
    tail: r#"{{ end }};{{ end }}{{ $n }}{{ $m }}{{ $i }}{{ scratch.Get "x" }}{{ sprig_randInt 0 99 }}"#,
};

const JINJA: Language = Language {
    syntax: Syntax::Jinja,
    preambles: &[
        "",
        "",
        "{% set k = key('b') %}",
        "{% macro m(x) %}{{ x }}{{ key('b') }}{% endmacro %}",
        "{% set top = key('b') %}{% macro m(x) %}{{ top }}{% endmacro %}",
        "{% macro m(x) %}{{ k }}{% endmacro %}{% set k = key('b') %}",
        "{% macro o() %}{{ n.v }}{% set n.v = n.v + 1 %}{% endmacro %}{% macro m(x) %}{{ o() }}{% endmacro %}",
        "{% if key('b') | int is odd %}{% macro m(x) %}1{% endmacro %}{% else %}{% macro m(x) %}2{% endmacro %}{% endif %}",
        "{% macro m(x) %}{% include 'part0' %}{{ range(0) }}{% endmacro %}{% set k = key('b') %}",
        "{% macro m(x, k=k) %}{{ k }}{{ range(0) }}{% endmacro %}{% set k = key('b') %}",
        "{% macro keep() %}{% set n.c = caller %}{% endmacro %}{% call(x) keep() %}{{ k }}{% endcall %}{% set m = n.c %}",
        "{% from 'closed' import m %}",
        "{% from 'open' import m %}",
        "{% import 'module' as lib %}{% set k = lib %}",
        "{% set k = [1] if key('b') | int is odd else (1,) %}",
        "{% set f = ls if key('b') | int is odd else service %}",
    ],
    always: "{% set k = key('a') %}{% set n = namespace(v=0) %}{% set all = service('s0') %}{% set f = service %}\
        {% set m = range %}{% macro wrap() %}<{{ caller() }}>{% endmacro %}",
    heads: &[
        "{% for s in services() %}{% if true %}",
        "{%- for s in services() if s.name > 's0' -%} {% if true %}",
        "{% for t in [1, 2] %}{% for s in services() %}{% if t > 0 %}",
        "{% filter upper %}{% include 'walk' %}{% endfilter %}{% include 'walk' %}{% for s in services() %}{% if 1 %}",
    ],
    parts: &[
        "{{ k }}",
        "{{ loop.index }}{{ loop.last }}",
        "{{ loop.changed(s.tags) }}",
        "{{ s.tags }}",
        "{{ key('a') }}",
        "{{ key('k/' ~ s.name, default='-') }}",
        "{% if s.name == 's1' %}{{ key('k/' ~ s.name) }}{% endif %}",
        "{% if s.tags %}{% set n.v = n.v + 1 %}{% endif %}",
        "{% if s.tags %}{% set n.w %}{{ s.name }}{% endset %}{% endif %}",
        "{{ n.v }}",
        "{% set k = k ~ '.' %}",
        "{% for i in all %}{{ i.port }}{{ loop.index }}{% else %}{{ loop.index }}{% endfor %}",
        "{%- if s.tags %} {%- continue -%} {% endif %}",
        "{% if not service(s.name) %}{% break %}{% endif %}",
        "{% include 'part' %}",
        "{% include 'part' ~ key('b') | int % 2 %}",
        "{{ f(s.name) | length }}",
        "{{ (service(s.name) | sticky).id if service(s.name) }}",
        "{{ 1 if key('a') }}",
        "{{ secret('pw').v if s.tags }}",
        "{{ key('k/s1', default='-', if_refused='?') }}",
        "{% for u in [1, 2, 3] %}{% include 'late' ~ key('b') %}{% endfor %}",
        "{% if s.tags %}{% set k = s.name %}{% endif %}{% call wrap() %}{{ k }}{% endcall %}",
        "{{ '/w==' | b64decode }}",
        "{{ 6 // service(s.name) | length }}",
    ],
    probes: &["", "{{ k }}", "{{ m(1) }}", "{{ m(1) }}"],
    inner: "{% for i in service(s.name) %}{{ i.id }}:{{ i.port }} {% endfor %}",
    tail: "{% endif %};{% else %}none{%- endfor %}{{ n.v }}{{ n.w is defined and n.w }}",
};

#[derive(Default)]
struct World {
    keys: [u8; 4],
    tags: [bool; 4],
    listed: [bool; 4],
    services: [Vec<Arc<Instance>>; 4],
}

impl World {
    fn change(&mut self, random: &mut fastrand::Rng) {
        let (which, port) = (random.usize(..4), random.u16(..3));
        let (service, id) = (&mut self.services[which], random.alphabetic().to_string().into());
        match random.u8(..10) {
            0 | 1 => self.keys[which] = random.u8(..4),
            2 => self.tags[which] ^= true,
            3 => self.listed[which] ^= true,
            4 if !service.is_empty() => _ = service.remove(random.usize(..service.len())),
            5 => {}
            // The preambles read this one.
            6 | 7 => self.keys[1] = random.u8(..4),
            _ => service.push(Arc::new(Instance { id, name: format!("s{which}").into(), port, ..Instance::default() })),
        }
    }

    fn answer(&self, query: &str) -> Option<Answer> {
        let secrecy = if query == "file part" && self.tags[3] { Secrecy::Secret } else { Secrecy::Public };
        let text = |text: &str| match query.starts_with("file ") {
            true => Answer::local(text.to_owned(), secrecy),
            false => Answer::Text(text.to_owned().into()),
        };
        let listed = |which: usize| Listed {
            name: format!("s{which}"),
            tags: Vec::from_iter(self.tags[which].then(|| "t".into())),
        };
        Some(match query {
            "services" => Answer::Services((0..4).filter(|which| self.listed[*which]).map(listed).collect()),
            "key a" => text(&self.keys[0].to_string()),
            "key b" => text(&self.keys[1].to_string()),
            "key k/s1" if self.keys[2] == 3 => return None,
            "key k/s1" if self.keys[2] < 2 => text(&self.keys[2].to_string()),
            "file part" => {
                text(["{{ k }}", "{{ s.name }}", "{{ loop.index }}", "{% set k = 1 %}"][usize::from(self.keys[3])])
            }
            "file late0" | "file late1" | "file late2" => text("{{ u }}"),
            "file part0" => text("{{ k }}"),
            "file part1" => text("{{ all | length }}"),
            "file walk" => {
                text("{% for w in services() %}{% for i in service(w.name) %}{{ i.id }}{{ k }}{% endfor %}{% endfor %}")
            }
            "file closed" => text("{% macro o() %}{{ key('b') }}{% endmacro %}{% macro m(x) %}{{ o() }}{% endmacro %}"),
            "file open" => text("{% set _own = key('b') %}{% macro m(x) %}{{ _own }}{% endmacro %}"),
            "file module" => text("{{ key('b') }}"),
            _ if query.contains("pw") => {
                let data = [("v".to_owned(), self.keys[2].into())].into_iter().collect();
                Answer::Secret(Arc::new(vault::Secret { data, ..vault::Secret::default() }))
            }
            _ if query.starts_with("keys") => {
                Answer::Pairs([Pair { path: "k/x".into(), value: vec![self.keys[2]].into(), ..Pair::default() }].into())
            }
            _ => match query.strip_prefix("service s") {
                Some(which) => Answer::Instances(self.services[which.parse::<usize>().unwrap()].as_slice().into()),
                None => Answer::Absent,
            },
        })
    }
}

fn check(language: &Language, rounds: usize) {
    let refusable = template(Syntax::Jinja, "{{ key('k/s1') }}", None).render(&Inputs::default()).reads.remove(0);
    fuzz::run(rounds as _, |random| {
        let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
        let (preamble, head) = (pick(language.preambles), pick(language.heads));
        let parts = [pick(language.parts), language.inner, pick(language.parts), pick(language.probes)].concat();
        let outer_end = if head.contains("for t in") { "{% endfor %}" } else { "" };
        let text = [language.always, preamble, head, &parts, language.tail, outer_end].concat();
        let [mut reusing, mut running] = [(); 2].map(|()| template(language.syntax, &text, None));
        let mut world = World { listed: [true; 4], ..World::default() };
        let mut inputs = Inputs::default();
        for second in 0..14 {
            (0..if second == 0 { 12 } else { 1 }).for_each(|_| world.change(random));
            (inputs.answers, inputs.now) = (Arc::default(), jiff::Timestamp::constant(second, 0));
            inputs.refused = Arc::new(world.tags[2].then(|| (refusable.clone(), None)).into_iter().collect());
            let reused = REUSED.take();
            let fresh = loop {
                let fresh = running.render(&inputs);
                let unanswered = fresh.reads.iter().filter(|query| !inputs.answers.contains_key(*query));
                let news: Vec<_> =
                    unanswered.filter_map(|it| Some((it.clone(), world.answer(&it.to_string())?))).collect();
                if news.is_empty() {
                    break fresh;
                }
                Arc::make_mut(&mut inputs.answers).extend(news);
            };
            REUSED.set(reused);
            let again = reusing.render(&inputs);
            assert_eq!((&again.outcome, &again.reads), (&fresh.outcome, &fresh.reads), "{text}");
            match fresh.outcome {
                Outcome::Ready(output) => inputs.picks = output.picks,
                Outcome::Failed(error) => assert!(!error.is_mistake(), "{error}"),
                Outcome::Waiting(_) => {}
            }
        }
    });
    assert!(REUSED.get() > Some(2 * rounds), "only {:?} turns were reused", REUSED.get());
}

#[test]
fn reuse_changes_nothing_in_go() {
    check(&GO, 250);
}

#[test]
fn reuse_changes_nothing_in_jinja() {
    check(&JINJA, 300);
}

#[test]
fn the_benchmarks_templates_run_only_the_turn_of_the_service_that_changed() {
    let read = |name: &str| std::fs::read_to_string(format!("{}/benches/templates/{name}", env!("CARGO_MANIFEST_DIR")));
    for name in ["plain.ctmpl", "ordinary.ctmpl", "macro.ctmpl", "plain.j2", "ordinary.j2", "macro.j2", "include.j2"] {
        let new = || template(Syntax::of(name.as_ref()), &read(name).unwrap(), None);
        let mut template = new();
        let (mut world, inputs) = (World { listed: [true; 4], ..World::default() }, Inputs::default());
        let mut render = |world: &World| {
            let answer = |query: &str| match query.strip_prefix("file ") {
                Some(name) => Some(Answer::local(read(name).unwrap(), Secrecy::Public)),
                None => world.answer(query),
            };
            let mut inputs = inputs.clone();
            for _ in 0..3 {
                let reads = new().render(&inputs).reads;
                Arc::make_mut(&mut inputs.answers)
                    .extend(reads.into_iter().map(|it| (it.clone(), answer(&it.to_string()).unwrap())));
            }
            REUSED.set(Some(0));
            ready(template.render(&inputs).outcome);
            REUSED.get().unwrap()
        };
        assert_eq!(render(&world), 0, "{name}");
        world.services[2].push(Arc::default());
        assert_eq!(render(&world), 3, "{name}");
    }
}
