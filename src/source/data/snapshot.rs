//! `becalm snapshot`: what the templates read, as a data file that gives the same answers.
//!
//! Answers go into the ordinary sections, which are then read back. Any answer that comes back different is also
//! spelled out whole under `answers`. So the file is as plain as the data allows, and always exact.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::store::{self, Place, Store};
use super::{load, write};
use crate::model::mask::mask;
use crate::model::{
    Answer, CollectSorted, Instance, Origin, Pair, Query, Server, Snapshot, Update, consul, nomad, vault,
};

/// The keys of `answers` are the queries as the templates made them. Local files and plugins are left out.
pub fn snapshot(answers: &Snapshot, with_secrets: bool) -> String {
    let mut wanted = whole_answers(answers);
    if !with_secrets {
        wanted.iter_mut().filter(|(query, _)| query.is_secret()).for_each(|(_, answer)| mask(answer));
    }
    let mut draft = Store { datacenter: local_datacenter(&wanted), ..Store::default() };
    for (query, answer) in &wanted {
        file(&mut draft, query, answer);
    }
    let read_back = load::load(Path::new("snapshot.json"), write::write(&draft).as_bytes()).unwrap_or_else(|_| {
        draft = Store::default();
        Store::default()
    });
    wanted.retain(|query, answer| {
        read_back.update(query) != Update::Answer(answer.clone()) && (with_secrets || !has_secret_arguments(query))
    });
    write::write(&Store { exact: wanted, ..draft })
}

fn has_secret_arguments(query: &Query) -> bool {
    match query {
        Query::Vault(vault::Query::Write { data, .. }) => !data.is_empty(),
        Query::Vault(vault::Query::Read { params, .. }) => params.iter().any(|(name, _)| name != "version"),
        _ => false,
    }
}

/// By the queries that a source is asked: the selections of one service are joined again.
fn whole_answers(answers: &Snapshot) -> BTreeMap<Query, Answer> {
    let sorted: BTreeMap<_, _> = answers.iter().filter(|(query, _)| query.server() != Server::Local).collect_sorted();
    let mut whole = BTreeMap::new();
    let mut selections = BTreeMap::<_, Vec<_>>::new();
    for (query, answer) in sorted {
        match answer {
            Answer::Instances(list) => selections.entry(query.unselected()).or_default().push(&**list),
            _ => drop(whole.insert(query.unselected(), answer.clone())),
        }
    }
    whole.extend(selections.into_iter().map(|(query, lists)| (query, Answer::Instances(join(&lists)))));
    whole
}

/// The instances of all lists, in an order that keeps each list's own. With `near` that is not the sorted one.
fn join(lists: &[&[Arc<Instance>]]) -> Arc<[Arc<Instance>]> {
    // Each instance, how many must still come before it, and which come right after.
    let mut waiting = BTreeMap::<_, (&Arc<Instance>, usize, Vec<_>)>::new();
    for list in lists {
        for (index, instance) in list.iter().enumerate() {
            let (_, before, after) = waiting.entry(instance.order()).or_insert((instance, 0, Vec::new()));
            *before += usize::from(index > 0);
            after.extend(list.get(index + 1).map(|next| next.order()));
        }
    }
    let mut ready: BTreeSet<_> =
        waiting.iter().filter(|(_, (_, before, _))| *before == 0).map(|(rank, _)| *rank).collect_sorted();
    let mut joined = Vec::new();
    // Lists that contradict each other leave none ready.
    while let Some((instance, _, after)) =
        ready.pop_first().or_else(|| waiting.keys().next().copied()).and_then(|rank| waiting.remove(&rank))
    {
        joined.push(instance.clone());
        for rank in after {
            if let Some((_, before, _)) = waiting.get_mut(&rank) {
                *before -= 1;
                ready.extend((*before == 0).then_some(rank));
            }
        }
    }
    joined.into()
}

/// That of the instances and nodes that were found without naming one.
fn local_datacenter(answers: &BTreeMap<Query, Answer>) -> String {
    let local = answers.iter().filter(|(query, _)| Place::of(query) == Place::default());
    let mut names = local.filter_map(|(_, answer)| match answer {
        Answer::Nodes(nodes) => Some(&nodes.first()?.datacenter),
        Answer::Instances(instances) => Some(match &instances.first()?.origin {
            Origin::Consul(details) => &details.node.datacenter,
            Origin::Nomad(details) => &details.datacenter,
        }),
        _ => None,
    });
    names.find(|name| !name.is_empty()).map_or(store::DEFAULT_DATACENTER, String::as_str).to_owned()
}

/// Puts an answer in the section where a person would look for it, if there is one.
fn file(store: &mut Store, query: &Query, answer: &Answer) {
    let section = store.places.entry(Place::of(query)).or_default();
    match (query, answer) {
        (Query::Consul(query), _) => match (&query.item, answer) {
            (consul::Item::Service { name, connect, .. }, Answer::Instances(list)) => {
                let services = if *connect { &mut section.connect } else { &mut section.services };
                services.entry(name.clone()).or_insert_with(|| list.clone());
            }
            (consul::Item::Services, Answer::Services(list)) => section.catalog = Some(list.clone()),
            (consul::Item::Nodes { near: None }, Answer::Nodes(list)) => section.nodes = Some(list.clone()),
            (consul::Item::Key { path }, Answer::Text(value)) => {
                let pair = Pair { path: path.clone(), value: value.clone(), ..Pair::default() };
                section.keys.entry(path.clone()).or_insert(pair);
            }
            (_, Answer::Pairs(list)) => section.keys.extend(list.iter().map(|pair| (pair.path.clone(), pair.clone()))),
            _ => {}
        },
        (Query::Nomad(query), _) => match (&query.item, answer) {
            (nomad::Item::Service { name, .. }, Answer::Instances(list)) => {
                section.nomad_services.entry(name.clone()).or_insert_with(|| list.clone());
            }
            (nomad::Item::Services, Answer::Services(list)) => section.nomad_catalog = Some(list.clone()),
            (nomad::Item::Variable { path }, Answer::Variable(variable)) => {
                section.nomad_variables.insert(path.clone(), variable.clone());
            }
            _ => {}
        },
        (Query::Vault(vault::Query::Read { path, params }), Answer::Secret(secret)) => {
            let version = params.get("version").filter(|version| *version != "0");
            let name = version.map_or_else(|| path.clone(), |version| format!("{path}?version={version}"));
            section.secrets.entry(name).or_insert_with(|| secret.clone());
        }
        (Query::Vault(vault::Query::Write { path, .. }), Answer::Secret(secret)) => {
            section.secrets.entry(path.clone()).or_insert_with(|| secret.clone());
        }
        _ => {}
    }
}
