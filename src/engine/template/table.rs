//! The table of templates, and how a reload changes it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::state::TemplateState;
use crate::config;
use crate::engine::event::Effect;
use crate::engine::id::TemplateId;
use crate::engine::watch::WatchContext;
use crate::engine::watches::Watches;
use crate::template::Picks;

#[derive(Default)]
pub struct Templates {
    /// In the order of the config.
    states: IndexMap<TemplateId, TemplateState, foldhash::fast::FixedState>,
    /// What `sticky` picked in an earlier run, by destination, until the templates are made.
    stored_picks: BTreeMap<String, Picks>,
}

impl Templates {
    pub fn new(stored_picks: BTreeMap<String, Picks>) -> Self {
        Self { stored_picks, ..Self::default() }
    }

    pub fn get(&self, id: &TemplateId) -> Option<&TemplateState> {
        self.states.get(id)
    }

    pub fn get_mut(&mut self, id: &TemplateId) -> Option<&mut TemplateState> {
        self.states.get_mut(id)
    }

    /// In the order of the config.
    pub fn values(&self) -> impl Iterator<Item = &TemplateState> {
        self.states.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut TemplateState> {
        self.states.values_mut()
    }

    /// Calls `change` on each of these.
    pub fn change(&mut self, ids: &[TemplateId], mut change: impl FnMut(&mut TemplateState)) {
        for id in ids {
            if let Some(template) = self.states.get_mut(id) {
                change(template);
            }
        }
    }

    /// A template whose settings are the same stays as it is. Another takes over from the one with its destination.
    pub fn replace(
        &mut self,
        specs: &[config::Template],
        is_reload: bool,
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) {
        let mut unclaimed: HashMap<_, Vec<_>> = HashMap::default();
        for old in std::mem::take(&mut self.states).into_values() {
            unclaimed.entry(old.spec.place()).or_default().push(old);
        }
        for spec in specs {
            let rivals = unclaimed.entry(spec.place()).or_default();
            let template = match rivals.iter().position(|old| *old.spec == *spec) {
                Some(index) => rivals.remove(index),
                None => {
                    let picks = self.stored_picks.remove(&spec.place()).unwrap_or_default();
                    let mut template = TemplateState::new(TemplateId(cx.out.next_id()), spec.clone(), picks, cx.now);
                    template.edited = is_reload;
                    if let Some(old) = rivals.last() {
                        template.succeed(old, watches, cx);
                    }
                    template
                }
            };
            self.states.insert(template.id, template);
        }
        let mut retired: Vec<_> = unclaimed.into_values().flatten().collect();
        retired.sort_unstable_by_key(|old| old.id);
        for mut old in retired {
            cx.out.push(Effect::Forget(old.id));
            old.stop_reading(watches, cx);
        }
    }
}
