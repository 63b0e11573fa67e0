//! What some code could do if it ran.

use crate::template::go::lang::scratch::Scratch;
use crate::template::go::lang::syntax::{Node, Part, Term, Tree, walk};
use crate::template::go::lang::{Function, Trait};

#[derive(Default)]
pub struct Reach {
    pub parts: usize,
    pub slots: Vec<usize>,
    pub changes_scratch: bool,
    pub changes_maps: bool,
    pub calls_templates: bool,
    pub jumps: bool,
}

impl Reach {
    pub fn of_definitions(tree: &Tree) -> Self {
        let mut reach = Self::default();
        for body in tree.definitions.iter().skip(1).filter_map(|definition| definition.body.as_ref()) {
            walk(&body.nodes, true, &mut |part| reach.note(part));
        }
        reach
    }

    pub fn note(&mut self, part: Part) {
        self.parts += 1;
        match part {
            Part::Node(Node::Break | Node::Continue, in_loop) => self.jumps |= !in_loop,
            Part::Node(node, _) => self.calls_templates |= matches!(node, Node::Call { .. }),
            Part::Pipeline(pipeline) => self.slots.extend(&pipeline.slots),
            Part::Command(command, _) => {
                self.changes_scratch |= command.fields.iter().any(|name| Scratch::WRITERS.contains(&&*name.text));
                if let Term::Function(function) = command.head {
                    self.note_call(function);
                }
            }
        }
    }

    pub fn note_call(&mut self, function: &Function) {
        self.changes_maps |= function.special == Trait::Mutates;
        self.calls_templates |= function.special == Trait::RunsTemplate;
    }
}
