//! A snapshot must answer as its source did, whatever that held.

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::model::{Pair, Snapshot, StatusSet};

/// Few enough to collide, and with all that the format treats specially.
fn word() -> impl Strategy<Value = String> + Clone {
    let words =
        ["a", "A", "b", "", "a/b", "/a", "a/", "kv/data/a", "kv/a", "dc1", "default", "local", "$value", "$auth"];
    prop_oneof![6 => select(words.to_vec()).prop_map(str::to_owned), 1 => "[\\x00\"\\\\\n 1.0é😀?]{0,5}"]
}

fn labels() -> impl Strategy<Value = Labels> {
    btree_map(word(), word(), 0..2).prop_map(Labels::from)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        word().prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(word(), inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn node() -> impl Strategy<Value = Arc<consul::Node>> {
    (word(), word(), word(), labels()).prop_map(|(name, address, datacenter, meta)| {
        Arc::new(consul::Node { name, address, datacenter, meta, ..Default::default() })
    })
}

fn instance(of_nomad: bool) -> impl Strategy<Value = Arc<Instance>> {
    let parts = (
        vec(word(), 4),
        node(),
        any::<u16>(),
        vec(word(), 0..3),
        labels(),
        select(Status::ALL.to_vec()),
        any::<bool>(),
    );
    parts.prop_map(move |(words, node, port, stored_tags, meta, status, own)| {
        let [id, name, address, other]: [compact_str::CompactString; 4] =
            <[String; 4]>::try_from(words).unwrap().map(Into::into);
        let (node_name, mut tags) = (node.name.as_str().into(), stored_tags.clone());
        tags.sort();
        let origin = if of_nomad {
            Origin::Nomad(nomad::Details { namespace: other.into(), stored_tags, ..Default::default() }.into())
        } else {
            let checks = vec![consul::Check { output: other, own, ..Default::default() }];
            Origin::Consul(consul::Details { node, checks, ..Default::default() })
        };
        Arc::new(Instance { id, name, node: node_name, address, port, tags, meta, status, origin })
    })
}

/// In the servers' order, or in any.
fn list(of_nomad: bool) -> impl Strategy<Value = Answer> {
    (vec(instance(of_nomad), 0..5), any::<bool>()).prop_map(|(mut list, sorted)| {
        let mut seen = std::collections::HashSet::new();
        list.retain(|instance| seen.insert((instance.node.clone(), instance.id.clone())));
        if sorted {
            list.sort_by(|a, b| a.order().cmp(&b.order()));
        }
        Answer::Instances(list.into())
    })
}

fn bytes() -> impl Strategy<Value = Bytes> {
    prop_oneof![word().prop_map(Bytes::from), vec(any::<u8>(), 0..4).prop_map(Bytes::from)]
}

fn or_absent(answer: impl Strategy<Value = Answer>) -> impl Strategy<Value = Answer> {
    option::weighted(0.8, answer).prop_map(|answer| answer.unwrap_or(Answer::Absent))
}

fn catalog() -> impl Strategy<Value = Answer> {
    let listed = (word(), vec(word(), 0..2)).prop_map(|(name, tags)| crate::model::Listed { name, tags });
    vec(listed, 0..2).prop_map(|list| Answer::Services(list.into()))
}

fn of_consul() -> impl Strategy<Value = (Query, Answer)> {
    use consul::Item;
    let service = (word(), option::of(word()), any::<bool>());
    let pair =
        (word(), bytes(), 0..2u64).prop_map(|(path, value, flags)| Pair { path, value, flags, ..Pair::default() });
    let asked = prop_oneof![
        (
            service.prop_map(|(name, near, connect)| Item::Service { name, select: Selection::any(), near, connect }),
            list(false)
        ),
        (Just(Item::Services), catalog()),
        (
            option::of(word()).prop_map(|near| Item::Nodes { near }),
            vec(node(), 0..3).prop_map(|all| Answer::Nodes(all.into()))
        ),
        (word().prop_map(|path| Item::Key { path }), or_absent(bytes().prop_map(Answer::Text))),
        (word().prop_map(|path| Item::Prefix { path }), vec(pair, 0..3).prop_map(|all| Answer::Pairs(all.into()))),
        (
            option::of(word()).prop_map(|name| Item::Node { name }),
            or_absent(value().prop_map(|it| Answer::Document(it.into())))
        ),
    ];
    let scope = || option::weighted(0.2, word());
    (asked, scope(), scope(), scope()).prop_map(|((item, answer), datacenter, namespace, peer)| {
        let scope = consul::Scope { datacenter, namespace, peer, ..Default::default() };
        (Query::from(consul::Query { item, scope }), answer)
    })
}

fn of_nomad() -> impl Strategy<Value = (Query, Answer)> {
    use nomad::Item;
    let variable = || {
        (word(), word(), labels(), any::<i64>()).prop_map(|(namespace, path, items, modify_time)| nomad::Variable {
            namespace,
            path,
            items,
            modify_time,
            ..Default::default()
        })
    };
    let selection = select(vec![Selection::any(), Selection::passing()]);
    let asked = prop_oneof![
        ((word(), selection).prop_map(|(name, select)| Item::Service { name, select }), list(true)),
        (Just(Item::Services), catalog()),
        (
            word().prop_map(|path| Item::Variable { path }),
            or_absent(variable().prop_map(|it| Answer::Variable(it.into())))
        ),
        (
            word().prop_map(|prefix| Item::Variables { prefix }),
            vec(variable(), 0..2).prop_map(|all| Answer::Variables(all.into()))
        ),
    ];
    (asked, option::weighted(0.2, word()), option::weighted(0.2, word()))
        .prop_map(|((item, answer), namespace, region)| (Query::from(nomad::Query { item, namespace, region }), answer))
}

fn of_vault() -> impl Strategy<Value = (Query, Answer)> {
    let secret = || {
        (btree_map(word(), value(), 0..3), option::of(value()), word()).prop_map(|(data, metadata, lease_id)| {
            let secret = vault::Secret { data: data.into_iter().collect(), lease_id, ..Default::default() };
            Answer::Secret(Arc::new(if metadata.is_some() { store::versioned(secret, metadata) } else { secret }))
        })
    };
    prop_oneof![
        (
            (word(), option::of(select(vec!["0", "1", "2"]))).prop_map(|(path, version)| read_secret(&path, version)),
            or_absent(secret())
        ),
        ((word(), labels()).prop_map(|(path, data)| Query::Vault(vault::Query::Write { path, data })), secret()),
        (
            word().prop_map(|path| Query::Vault(vault::Query::List { path })),
            vec(word(), 0..2).prop_map(|all| Answer::Names(all.into()))
        ),
    ]
}

/// What the engine makes of a source's answer.
fn selected(query: &Query, answer: &Answer) -> Answer {
    let (Some(select), Answer::Instances(list)) = (query.selection(), answer) else { return answer.clone() };
    Answer::Instances(
        list.iter().filter(|it| it.has_tags(&select.tags) && select.statuses.contains(it.status)).cloned().collect(),
    )
}

/// Templates see a Consul service only through these selections.
fn seen(world: BTreeMap<Query, Answer>, tags: &[String]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for (query, answer) in world {
        for (tag, statuses) in tags.iter().zip([StatusSet::ANY, StatusSet::PASSING].into_iter().cycle()) {
            let mut query = query.clone();
            if let Query::Consul(query) = &mut query
                && let consul::Item::Service { select, .. } = &mut std::sync::Arc::make_mut(query).item
            {
                *select = Selection {
                    tags: (tag.len() == 1).then(|| tag.clone()).into_iter().collect(),
                    statuses,
                    floor: None,
                };
            }
            snapshot.insert(query.clone(), selected(&query, &answer));
        }
    }
    snapshot
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_snapshot_gives_the_same_answers_and_the_same_snapshot(
        world in vec(prop_oneof![3 => of_consul().boxed(), 2 => of_nomad().boxed(), 2 => of_vault().boxed()], 0..8),
        tags in vec(word(), 1..4),
    ) {
        let answers = seen(world.into_iter().collect(), &tags);
        let text = snapshot(&answers, true);
        let store = store("snapshot.json", &text);
        let again: Snapshot =
            answers.keys().map(|query| (query.clone(), selected(query, &ask(&store, query.unselected())))).collect();
        prop_assert_eq!(&again, &answers, "{}", text);
        prop_assert_eq!(snapshot(&again, true), text);
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "([\\[\\]{}:,\"'\\\\&*<!|\n ž1-]|keys|services|secrets|<<: |a: ){0,24}") {
        for name in ["a.json", "a.yaml"] {
            let outcome = load::load(Path::new(name), text.as_bytes());
            prop_assert!(outcome.err().is_none_or(|fault| fault.starts_with(name)));
        }
    }
}

#[test]
fn ordinary_data_gives_a_plain_file() {
    let text = r#"{
  "version": 1,
  "services": {
    "redis": [{"id": "redis-1", "address": "10.0.0.1", "port": 6379, "tags": ["primary"], "node": "n1"}]
  },
  "keys": {
    "app/level": "debug"
  },
  "secrets": {
    "kv/app": {"password": "hunter2", "$metadata": {"version": 3}}
  }
}
"#;
    let store = store("a.json", text);
    let queries = [service("redis"), key("app/level"), key("absent"), read_secret("kv/app", None)];
    let mut answers: Snapshot = queries.into_iter().map(|query| (query.clone(), ask(&store, query))).collect();
    answers.insert(Query::File("in.j2".into()), super::text("local"));
    assert_eq!(snapshot(&answers, true), text);
    assert_eq!(snapshot(&answers, false), text.replace("hunter2", "********"));
}

#[test]
fn a_masked_snapshot_holds_no_secret_and_still_answers() {
    let write = |argument| {
        Query::Vault(vault::Query::Write { path: "t/encrypt".into(), data: [("text", argument)].into_iter().collect() })
    };
    let secret = |name: &str| {
        let data = json!({name: "hunter2", "deep": [{"pin": 424242}]}).as_object().cloned();
        let (lease_id, warnings) = ("hunter2".into(), vec!["hunter2".into()]);
        Answer::Secret(Arc::new(vault::Secret {
            data: data.clone().unwrap(),
            auth: data,
            lease_id,
            warnings,
            ..Default::default()
        }))
    };
    let variable = nomad::Variable { items: [("pw", "hunter2")].into_iter().collect(), ..Default::default() };
    let answers = Snapshot::from_iter([
        (write("hunter2"), secret("a")),
        (write("hunter2 again"), secret("b")),
        (nomad(nomad::Item::Variable { path: "v".into() }), Answer::Variable(variable.into())),
        (
            consul(consul::Item::ConnectLeaf { service: "a".into() }),
            Answer::Document(json!({"PrivateKeyPEM": "hunter2"}).into()),
        ),
    ]);
    let text = snapshot(&answers, false);
    assert!(!text.contains("hunter2") && !text.contains("424242"), "{text}");
    let store = store("a.json", &text);
    assert!(answers.keys().all(|query| ask(&store, query.clone()) != Answer::Absent));
}
