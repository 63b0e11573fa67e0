use super::*;
use crate::config::fuzz;

#[test]
fn a_template_that_remembers_its_loops_prints_what_a_fresh_one_does() {
    let loops = [
        r#"{{ range service "a" }}{{ .ID }}:{{ .Port }} {{ else }}none{{ end }}"#,
        r#"{{ $k := key "k" }}{{ range $i, $s := service "a" }}{{ if $i }},{{ end }}{{ printf "%s-%d" $k $s.Port }}{{ end }}"#,
        r#"{{ range $k := split "" "xy" }}{{ range service "a" }}{{ $k }}{{ .Port }}{{ end }}{{ end }}"#,
        r#"{{ range service "a" }}{{ .ID }}{{ key "k" }}{{ end }}"#,
        r#"{{ $n := 0 }}{{ range service "a" }}{{ $n = add $n .Port }}{{ end }}{{ $n }}"#,
        r#"{{ $m := parseJSON (printf "{\"v\":%s}" (key "k")) }}{{ range service "a" }}{{ $m.v }}{{ end }}"#,
        r#"{{ $i := 9 }}{{ $s := "" }}{{ range $i, $s = service "a" }}{{ if eq .Port 1 }}{{ continue }}{{ end }}x{{ end }}{{ $i }}"#,
        r#"{{ $i := 9 }}{{ $s := "" }}{{ range $i, $s = service "a" }}{{ if eq .Port 1 }}{{ break }}{{ end }}x{{ end }}{{ $i }}"#,
    ];
    fuzz::run(200, |random| {
        let text = loops[random.usize(..loops.len())];
        let (mut seasoned, mut list, mut key) = (template(text, GoOptions::default()), Vec::new(), 0);
        for _ in 0..12 {
            match (random.u8(..4), random.usize(..=list.len())) {
                (0, _) => key += 1,
                (1, place) if place < list.len() => _ = list.remove(place),
                (2, _) => {}
                (_, place) => list.insert(
                    place,
                    Arc::new(Instance { id: random.alphabetic().into(), port: random.u16(..3), ..Instance::default() }),
                ),
            }
            let answer = |query: &str| match query {
                "key k" => Answer::Text(key.to_string().into()),
                _ => Answer::Instances(list.as_slice().into()),
            };
            let fresh = render_with(text, GoOptions::default(), |query| Some(answer(query)));
            let answers = fresh.reads.iter().map(|query| (query.clone(), answer(&query.to_string()))).collect();
            let inputs = Inputs { answers: Arc::new(answers), ..Inputs::default() };
            assert_eq!(printed(seasoned.render(&inputs)), printed(fresh), "{text}");
        }
    });
}
