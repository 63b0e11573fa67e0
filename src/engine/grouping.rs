//! Which templates are committed together, and what each such target is called.

use foldhash::HashMap;

use super::id::TemplateId;
use super::template::{TemplateState, Templates};
use crate::config::{Command, Config, OnChange};
use crate::model::Query;

/// The templates of one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateGroup {
    /// No two are alike, and none holds a credential.
    pub name: String,
    /// In the order of the config.
    pub templates: Vec<TemplateId>,
    /// Their destinations, by which a reload knows the target again.
    pub places: Vec<String>,
    /// Its generations hold the variables that `require` is about, and feed the task if there is one.
    pub is_main: bool,
    /// Something acts on its files, so its first generation needs all of them.
    pub has_consumer: bool,
}

/// What templates can have in common that puts them in one target.
#[derive(PartialEq, Eq, Hash)]
enum Tie<'a> {
    Main,
    Name(&'a str),
    Command(&'a Command),
    /// A key and its certificate come from one answer, and must change together.
    Issued(&'a Query),
    Nobody,
}

pub fn group(config: &Config, templates: &Templates) -> Vec<TemplateGroup> {
    let templates: Vec<_> = templates.values().collect();
    // A union-find over places in the config. Each set's root is its first template.
    let mut parents: Vec<usize> = (0..templates.len()).collect();
    let mut first_with = HashMap::default();
    for (place, template) in templates.iter().enumerate() {
        for tie in ties(config, template) {
            let roots = [*first_with.entry(tie).or_insert(place), place].map(|place| root(&mut parents, place));
            parents[roots[0].max(roots[1])] = roots[0].min(roots[1]);
        }
    }
    let mut sets = vec![Vec::new(); templates.len()];
    for (place, template) in templates.iter().enumerate() {
        sets[root(&mut parents, place)].push(*template);
    }
    let main = first_with.get(&Tie::Main).map(|place| root(&mut parents, *place));
    let sets = sets.iter().enumerate().filter(|(_, set)| !set.is_empty());
    let mut groups: Vec<_> = sets.map(|(place, set)| describe(config, set, main == Some(place))).collect();
    if main.is_none() && (config.once || config.task.is_some()) {
        groups.insert(0, describe(config, &[], true));
    }
    tell_apart(&mut groups);
    groups
}

fn root(parents: &mut [usize], mut place: usize) -> usize {
    while parents[place] != place {
        parents[place] = parents[parents[place]];
        place = parents[place];
    }
    place
}

fn ties<'a>(config: &Config, template: &'a TemplateState) -> Vec<Tie<'a>> {
    let spec = &template.spec;
    let is_main = match (&config.task, spec.env) {
        _ if config.once => true,
        (Some(_), env) => env.is_some() || spec.on_change != OnChange::Nothing,
        (None, env) => env.is_some() && !config.require.is_empty(),
    };
    let mut ties: Vec<_> = is_main.then_some(Tie::Main).into_iter().collect();
    ties.extend(spec.target.as_deref().map(Tie::Name));
    ties.extend(spec.command.iter().map(Tie::Command));
    if ties.is_empty() {
        ties.push(Tie::Nobody);
    }
    ties.extend(template.reads().filter(|query| query.is_write()).map(Tie::Issued));
    ties
}

fn describe(config: &Config, templates: &[&TemplateState], is_main: bool) -> TemplateGroup {
    let specs = || templates.iter().map(|template| &template.spec);
    let command = specs().find_map(|spec| spec.command.as_ref());
    let usual_name = || match command {
        _ if is_main && config.task.is_some() => "task".to_owned(),
        _ if is_main && !config.once => "variables".to_owned(),
        Some(command) if !is_main => format!("`{command}`"),
        _ => "files".to_owned(),
    };
    TemplateGroup {
        name: specs().find_map(|spec| spec.target.clone()).unwrap_or_else(usual_name),
        templates: templates.iter().map(|template| template.id).collect(),
        places: specs().map(|spec| spec.place()).collect(),
        is_main,
        has_consumer: is_main || command.is_some(),
    }
}

/// Targets with one name get their first destination added to it.
fn tell_apart(groups: &mut [TemplateGroup]) {
    let mut counts: HashMap<String, usize> = HashMap::default();
    groups.iter().for_each(|group| *counts.entry(group.name.clone()).or_default() += 1);
    for group in groups.iter_mut().filter(|group| counts[&group.name] > 1 && !group.is_main) {
        group.name = format!("{} for {}", group.name, group.places[0]);
    }
}
