//! Skips code that depends on data which has not arrived.
//!
//! Neither side of an undecided branch runs, since its queries may never be wanted, and one may be a write to Vault.
//! Whatever that code could have changed becomes unknown, so that no later query is built on a stale value.

use super::blocks::Flow;
use super::interpreter::Interpreter;
use super::reach::Reach;
use crate::template::go::lang::syntax::{Arm, Command, Loop, Node, walk};
use crate::template::go::lang::{Function, Result, Value};

impl Interpreter<'_, '_> {
    /// The first arm's condition has been evaluated, and is unknown.
    pub(super) fn skip_choice(&mut self, arms: &[Arm], otherwise: &[Node]) -> Result<Flow> {
        let mut reach = Reach::default();
        let mut note = |part| reach.note(part);
        arms.iter().skip(1).for_each(|arm| arm.condition.walk(&mut note));
        arms.iter().for_each(|arm| walk(&arm.nodes, false, &mut note));
        walk(otherwise, false, &mut note);
        self.skip(reach)
    }

    pub(super) fn skip_loop(&mut self, range: &Loop) -> Result<Flow> {
        let mut reach = Reach { slots: range.over.slots.clone(), ..Reach::default() };
        walk(&range.nodes, true, &mut |part| reach.note(part));
        walk(&range.otherwise, false, &mut |part| reach.note(part));
        self.skip(reach)
    }

    pub(super) fn skip_args(&mut self, args: &[Command]) -> Result<()> {
        let mut reach = Reach::default();
        args.iter().for_each(|arg| arg.walk(None, &mut |part| reach.note(part)));
        self.skip(reach).map(|_| ())
    }

    pub(super) fn skip_call(&mut self, function: &Function) -> Result<()> {
        let mut reach = Reach::default();
        reach.note_call(function);
        self.skip(reach).map(|_| ())
    }

    fn skip(&mut self, mut reach: Reach) -> Result<Flow> {
        self.gaps += 1;
        for slot in &reach.slots {
            self.variables[self.frame + slot] = Value::Unknown;
        }
        let flow = if reach.jumps { Flow::Unknown } else { Flow::Done };
        if reach.calls_templates {
            let called = self.definitions_reach.get_or_insert_with(|| Reach::of_definitions(self.tree));
            reach.changes_scratch |= called.changes_scratch;
            reach.changes_maps |= called.changes_maps;
        }
        if reach.changes_scratch {
            self.context.scratch.make_unknown();
        }
        self.maps_unknown |= reach.changes_maps;
        self.step(reach.parts).map(|()| flow)
    }
}
