//! Finds the fields that an instance does not have, wherever the text alone shows that a value is an instance.

use super::lang::syntax::{Command, Node, Part, Pipeline, Term, walk};
use super::lang::{GoFault, Object};
use crate::model::{Instance, Origin, text};

/// With the fields that each such instance has.
#[derive(Clone, Copy, Default)]
enum Known {
    #[default]
    Nothing,
    List(&'static [&'static str]),
    Instance(&'static [&'static str]),
}

struct FieldCheck<'a> {
    /// By slot.
    variables: foldhash::HashMap<usize, Known>,
    faults: &'a mut Vec<GoFault>,
}

/// For the body of one template.
pub fn check(nodes: &[Node], faults: &mut Vec<GoFault>) {
    FieldCheck { variables: Default::default(), faults }.nodes(nodes, Known::Nothing);
}

impl FieldCheck<'_> {
    fn nodes(&mut self, nodes: &[Node], dot: Known) {
        for node in nodes {
            match node {
                Node::Action(pipeline) | Node::Field { pipeline, .. } | Node::Call { dot: Some(pipeline), .. } => {
                    self.pipeline(pipeline, dot);
                }
                Node::Choice { arms, otherwise } => {
                    for arm in arms {
                        let value = self.pipeline(&arm.condition, dot);
                        self.branch(&arm.nodes, if arm.sets_dot { value } else { dot });
                    }
                    self.branch(otherwise, dot);
                    self.forget_set_in(std::slice::from_ref(node));
                }
                Node::Loop(range) => {
                    let item = match self.pipeline(&range.over, dot) {
                        Known::List(fields) => Known::Instance(fields),
                        _ => Known::Nothing,
                    };
                    self.variables.extend(range.over.slots.iter().map(|slot| (*slot, Known::Nothing)));
                    self.variables.extend(range.over.slots.last().map(|slot| (*slot, item)));
                    // A turn sees what the one before has set.
                    self.forget_set_in(&range.nodes);
                    self.nodes(&range.nodes, item);
                    self.forget_set_in(std::slice::from_ref(node));
                    self.branch(&range.otherwise, dot);
                }
                Node::Text(_) | Node::Call { dot: None, .. } | Node::Break | Node::Continue => {}
            }
        }
    }

    fn branch(&mut self, nodes: &[Node], dot: Known) {
        self.nodes(nodes, dot);
        self.forget_set_in(nodes);
    }

    fn forget_set_in(&mut self, nodes: &[Node]) {
        walk(nodes, false, &mut |part| {
            if let Part::Pipeline(pipeline) = part {
                pipeline.slots.iter().for_each(|slot| _ = self.variables.remove(slot));
            }
        });
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: Known) -> Known {
        let mut value = Known::Nothing;
        for command in &pipeline.commands {
            value = self.command(command, dot);
        }
        self.variables.extend(pipeline.slots.iter().map(|slot| (*slot, value)));
        value
    }

    fn command(&mut self, command: &Command, dot: Known) -> Known {
        let args: Vec<_> = command.args.iter().map(|arg| self.command(arg, dot)).collect();
        let list_from = |origin| Known::List(Instance { origin, ..Instance::default() }.fields());
        let head = match &command.head {
            Term::Dot => dot,
            Term::Variable(slot) => self.variables.get(slot).copied().unwrap_or_default(),
            Term::Group(pipeline) => self.pipeline(pipeline, dot),
            Term::Function(function) => match (function.name, &args[..]) {
                ("service" | "connect", _) => list_from(Origin::default()),
                ("nomadService", _) => list_from(Origin::Nomad(Box::default())),
                ("index", [Known::List(fields), _]) => Known::Instance(fields),
                _ => Known::Nothing,
            },
            Term::Literal(_) | Term::Broken(_) => Known::Nothing,
        };
        let Some(field) = command.fields.first() else { return head };
        if let Known::Instance(fields) = head
            && !fields.contains(&&*field.text)
        {
            let hint = text::suggestion(&field.text, fields.iter().copied());
            self.faults.push(GoFault::mistake(field.at, format!("an instance has no field {}{hint}", field.text)));
        }
        Known::Nothing
    }
}
