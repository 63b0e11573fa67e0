use serde_json::json;

use super::*;

#[test]
fn each_part_of_a_query_string_reaches_the_query() {
    for (call, query) in [
        (
            r#"service "v1.2.web?ns=n&partition=p&peer=e@dc2~_agent|warning,passing""#,
            "service web tag=v1.2 status=passing,warning near=_agent dc=dc2 ns=n partition=p peer=e",
        ),
        (r#"connect "web?sameness-group=g" "any""#, "connect service web status=any group=g"),
        (r#"key "/a/b?ns=n&peer=e@dc2""#, "key a/b dc=dc2 ns=n"),
        (r#"tree "a/b/@dc2""#, "keys under a/b/ dc=dc2"),
        (r#"nodes "?partition=p@dc2~n1""#, "nodes near=n1 dc=dc2 partition=p"),
        (r#"peerings "?partition=p""#, "peerings partition=p"),
        (r#"importedServices "p""#, "imported services partition=p"),
        (r#"nomadService "blue.api@east""#, "Nomad service api tag=blue region=east"),
        (r#"nomadService 2 "key" "api|any""#, "Nomad service api status=any"),
        (r#"nomadVar "/a/b@n.east""#, "Nomad variable a/b ns=n region=east"),
        (r#"nomadVarList "a@*""#, "Nomad variables a* ns=*"),
        (r#"secret " /kv/a%20b/?version=2""#, "secret kv/a b version=2"),
    ] {
        assert_eq!(shown(&render(&format!("{{{{ {call} }}}}")).reads), [query]);
    }
}

/// The Consul that tests run has no peering or partitions. These answers follow its API's documentation.
#[test]
fn peerings_and_partitions_have_consul_templates_fields() {
    let answer = |query: &str| {
        Some(Answer::Document(Arc::new(match query {
            "peerings" => json!([{
                "ID": "1", "Name": "west", "State": "ACTIVE", "PeerServerAddresses": ["10.0.0.1:8503"],
                "StreamStatus": {"ExportedServices": ["db"], "LastHeartbeat": "2024-05-06T07:08:09.5+02:00"},
                "Remote": {"Datacenter": "dc2"},
            }]),
            "partitions" => json!([{"Name": "b"}, {"Name": "a", "Description": "first"}]),
            "exported services partition=a" => json!([{"Service": "db", "Consumers": {"Peers": ["west"]}}]),
            _ => json!([{"Service": "pay", "Namespace": "n", "SourcePartition": "b"}]),
        })))
    };
    for (text, expected) in [
        (
            "{{ range peerings }}{{ .Name }} {{ .PeeringState }} {{ .PeerServerAddresses }} {{ .Remote }}{{ end }}",
            "west ACTIVE [10.0.0.1:8503] { dc2}",
        ),
        ("{{ range peerings }}{{ .StreamStatus }}{{ end }}", "{[] [db] 2024-05-06 07:08:09.5 +0200 +0200 <nil> <nil>}"),
        ("{{ range partitions }}{{ .Name }}={{ .Description }};{{ end }}", "a=first;b=;"),
        (
            "{{ range exportedServices \"a\" }}{{ .Service }} {{ toJSON .Consumers }}{{ end }}",
            r#"db {"Peers":["west"],"Partitions":[]}"#,
        ),
        ("{{ importedServices \"a\" }}", "[{pay n b}]"),
    ] {
        assert_eq!(printed(render_with(text, GoOptions::default(), answer)), expected);
    }
}

#[test]
fn a_file_outside_the_sandbox_is_never_asked_for() {
    let read = |sandbox: &str, path: &str| {
        let go = GoOptions { sandbox_path: Some(sandbox.into()), ..GoOptions::default() };
        render_with(&format!("{{{{ file \"{path}\" }}}}"), go, |_| None)
    };
    for (sandbox, path) in
        [("/srv/app", "/srv/app/../key"), ("/srv/app", "/srv/app2/a"), (".", "a/../../b"), ("a", "b")]
    {
        let rendered = read(sandbox, path);
        assert!(rendered.reads.is_empty());
        assert!(failure(rendered).contains("outside sandbox_path"), "{path}");
    }
    let query = Query::SandboxedFile { path: "/srv/app/b".into(), sandbox: "/srv/app".into() };
    assert_eq!(read("/srv/app/", "/srv/app/a/../b").reads, [query]);
}

#[test]
fn writes_to_one_file_are_put_together() {
    let text = r#"{{ "lost" | writeToFile "a" "" "" "0600" }}{{ "1" | writeToFile "a" "u" "" "0600" "newline" }}
        {{- "2" | writeToFile "./a" "u" "g" "0640" "append" }}{{ "3" | writeToFile "b" "" "" "644" "append,newline" }}"#;
    let files = output(render(text)).side_files;
    let seen: Vec<_> =
        files.iter().map(|file| (file.path.to_str().unwrap(), &*file.bytes, file.append, file.mode)).collect();
    assert_eq!(seen, [("a", &b"1\n2"[..], false, Some(0o640)), ("b", b"3\n", true, Some(0o644))]);
    assert_eq!((files[0].user.as_deref(), files[0].group.as_deref(), &files[1].user), (Some("u"), Some("g"), &None));
}

#[test]
fn emit_takes_only_plain_names() {
    let run = |text| {
        let source = TemplateSource::Inline { name: "t".to_owned(), text: String::from(text) };
        let destination = Some(config::Destination { items: true, ..config::Destination::new("out".into()) });
        Template::new(config::Template { destination, ..config::Template::new(source) }).render(&Inputs::default())
    };
    let items = output(run(r#"{{ range 2 }}{{ print . | emit (printf "%d.conf" .) }}{{ end }}"#)).items;
    assert_eq!(*items, [("0.conf".to_owned(), "0".into()), ("1.conf".to_owned(), "1".into())].into());
    assert!(failure(run(r#"{{ emit "../a" "" }}"#)).contains("slash"));
}

#[test]
fn a_service_can_be_named_literally() {
    for (call, query) in [
        (r#"serviceNamed "a.b:c/d""#, "service a.b:c/d"),
        (r#"serviceNamed "a@b" "v1.2@dc2|any""#, "service a@b tag=v1.2 status=any dc=dc2"),
        (r#"serviceNamed "a.b" "live.""#, "service a.b tag=live"),
    ] {
        assert_eq!(shown(&render(&format!("{{{{ {call} }}}}")).reads), [query]);
    }
}

#[test]
fn an_optional_secret_is_false_when_it_is_absent() {
    let text = r#"{{ with optionalSecret "kv/a" }}{{ .LeaseID }}{{ else }}none{{ end }}"#;
    let secret = crate::model::vault::Secret { lease_id: "id".into(), ..Default::default() };
    let with = |answer: Answer| printed(render_with(text, GoOptions::default(), |_| Some(answer.clone())));
    assert_eq!([with(Answer::Absent), with(Answer::Secret(secret.into()))], ["none", "id"]);
    assert!(matches!(render(text).outcome, Outcome::Waiting(_)));
}
