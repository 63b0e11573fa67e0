//! Which templates are committed together.

use std::collections::BTreeMap;

use super::event::TemplateId;
use super::template_state::TemplateState;
use crate::config::{Command, Config, OnChange};
use crate::model::Query;

pub const TASK: &str = "task";

/// The templates of one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// In the order of the config.
    pub templates: Vec<TemplateId>,
    /// Its generations hold the variables that `require` is about, and feed the task if there is one.
    pub is_main: bool,
    /// Something acts on its files, so there is no generation until all of them can be written.
    pub has_consumer: bool,
}

/// What templates can have in common that puts them in one target.
#[derive(PartialEq)]
enum Tie<'a> {
    Main,
    Command(&'a Command),
    /// A key and its certificate come from one answer, and must change together.
    Issued(&'a Query),
    Nobody,
}

pub fn group(config: &Config, order: &[TemplateId], templates: &BTreeMap<TemplateId, TemplateState>) -> Vec<Group> {
    let mut groups: Vec<(Vec<Tie>, Vec<TemplateId>)> = Vec::new();
    if config.once || config.task.is_some() {
        groups.push((vec![Tie::Main], Vec::new()));
    }
    for template in order.iter().filter_map(|id| templates.get(id)) {
        let mut joined = (ties(config, template), vec![template.id]);
        for (ties, templates) in
            groups.extract_if(.., |(ties, _)| joined.0.iter().any(|tie| ties.contains(tie))).collect::<Vec<_>>()
        {
            joined.0.retain(|tie| !ties.contains(tie));
            joined.0.splice(0..0, ties);
            joined.1.extend(templates);
        }
        groups.push(joined);
    }
    let describe = |(ties, templates): (Vec<Tie>, Vec<TemplateId>)| {
        let is_main = ties.contains(&Tie::Main);
        let command = ties.iter().find_map(|tie| if let Tie::Command(command) = tie { Some(command) } else { None });
        let name = match command {
            _ if is_main && config.task.is_some() => TASK.to_owned(),
            _ if is_main && !config.once => "variables".to_owned(),
            Some(command) if !is_main => format!("`{command}`"),
            _ => "files".to_owned(),
        };
        let templates = order.iter().copied().filter(|id| templates.contains(id)).collect();
        Group { name, templates, is_main, has_consumer: is_main || command.is_some() }
    };
    groups.into_iter().map(describe).collect()
}

fn ties<'a>(config: &Config, template: &'a TemplateState) -> Vec<Tie<'a>> {
    let spec = &template.spec;
    let is_main = match (&config.task, spec.env) {
        _ if config.once => true,
        (Some(_), env) => env.is_some() || spec.on_change != OnChange::Nothing,
        (None, env) => env.is_some() && !config.require.is_empty(),
    };
    let mut ties: Vec<_> =
        is_main.then_some(Tie::Main).into_iter().chain(spec.command.iter().map(Tie::Command)).collect();
    if ties.is_empty() {
        ties.push(Tie::Nobody);
    }
    ties.extend(template.reads().filter(|query| query.is_write()).map(Tie::Issued));
    ties
}
