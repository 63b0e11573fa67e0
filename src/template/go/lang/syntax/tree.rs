//! A compiled template. Every `at` is a byte offset in its text.

use foldhash::HashMap;

use crate::template::go::lang::instance::InstanceField;
use crate::template::go::lang::{Function, GoFault, Result, Str, Table, Trait, Value};

pub struct Tree {
    /// Every template that is defined or called. The first is the file itself.
    pub definitions: Vec<Definition>,
    /// Where each of those is in the list, by name.
    pub indexes: HashMap<Str, usize>,
    pub functions: &'static Table,
    /// A map's missing key is an error.
    pub strict: bool,
    /// Some defined template has a loop.
    pub calls_may_loop: bool,
}

pub struct Definition {
    pub name: Str,
    /// `None` if the template is called but never defined.
    pub body: Option<Body>,
}

impl Definition {
    /// Fails if the template, which is called at `at`, is never defined.
    pub fn check(&self, at: usize) -> Result<()> {
        let undefined = || GoFault::mistake(at, format!("the template {:?} is not defined", self.name));
        self.body.as_ref().map(|_| ()).ok_or_else(undefined)
    }
}

pub struct Body {
    pub nodes: Vec<Node>,
    /// How many variables are live at most. `$` is in slot 0.
    pub slots: usize,
}

pub enum Node {
    Text(Box<[u8]>),
    /// Printed, unless it sets variables.
    Action(Pipeline),
    /// An action that only prints a field of dot or of a variable, which may well be an instance.
    Field {
        slot: Option<usize>,
        field: InstanceField,
        pipeline: Pipeline,
    },
    /// An `if` or a `with`, and its whole chain of `else`.
    Choice {
        arms: Vec<Arm>,
        otherwise: Vec<Node>,
    },
    Loop(Box<Loop>),
    Call {
        at: usize,
        definition: usize,
        dot: Option<Pipeline>,
    },
    Break,
    Continue,
}

pub struct Arm {
    pub condition: Pipeline,
    pub sets_dot: bool,
    pub nodes: Vec<Node>,
}

pub struct Loop {
    pub over: Pipeline,
    pub nodes: Vec<Node>,
    pub otherwise: Vec<Node>,
    /// The variables from outside that the body reads. Unset if it sets one.
    pub inputs: Option<Vec<usize>>,
    pub has_loop: bool,
    pub has_call: bool,
}

impl Loop {
    /// The body's own variables are in the slots from `first_own` on.
    pub fn new(over: Pipeline, nodes: Vec<Node>, otherwise: Vec<Node>, first_own: usize) -> Self {
        let (mut inputs, mut sets_input, mut has_loop, mut has_call) = (Vec::new(), false, false, false);
        walk(&nodes, true, &mut |part| match part {
            Part::Node(Node::Loop(_), _) => has_loop = true,
            Part::Node(node, _) => has_call |= matches!(node, Node::Call { .. }),
            Part::Pipeline(pipeline) => sets_input |= pipeline.slots.iter().any(|slot| *slot < first_own),
            Part::Command(command, _) => match command.head {
                Term::Variable(slot) if slot < first_own => inputs.push(slot),
                Term::Function(function) => has_call |= function.special == Trait::RunsTemplate,
                _ => {}
            },
        });
        inputs.sort_unstable();
        inputs.dedup();
        Self { over, nodes, otherwise, inputs: (!sets_input).then_some(inputs), has_loop, has_call }
    }
}

pub struct Pipeline {
    pub at: usize,
    /// The variables that get its value.
    pub slots: Vec<usize>,
    /// Never empty.
    pub commands: Vec<Command>,
}

/// `head.field.field arg arg`. The arguments go to the last field if there is one, and have none of their own.
pub struct Command {
    pub at: usize,
    pub head: Term,
    pub fields: Vec<Name>,
    pub args: Vec<Command>,
}

pub enum Term {
    Dot,
    Variable(usize),
    Literal(Literal),
    Function(&'static Function),
    Group(Box<Pipeline>),
    /// Go's parser lets this pass, and it fails for this cause if it is ever run.
    Broken(String),
}

pub enum Literal {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(f64, f64),
    Str(Str),
}

impl Literal {
    pub fn value(&self) -> Value {
        match self {
            Self::Nil => Value::Nil,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Int(number) => Value::int(*number),
            Self::Float(number) => Value::Float(*number),
            Self::Complex(real, imaginary) => Value::Complex(*real, *imaginary),
            Self::Str(text) => Value::Str(text.clone()),
        }
    }
}

/// A field, a method or a map's key.
pub struct Name {
    pub at: usize,
    pub text: Box<str>,
    pub key: Str,
    pub of_instance: Option<InstanceField>,
}

/// What [`walk`] shows.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// A node, and whether it is in the body of a loop that the walk has entered.
    Node(&'a Node, bool),
    Pipeline(&'a Pipeline),
    /// A command, and the commands before it in its pipeline. An argument has `None` for those.
    Command(&'a Command, Option<&'a [Command]>),
}

/// Shows everything in `nodes`, in every branch.
pub fn walk<'a>(nodes: &'a [Node], in_loop: bool, visit: &mut dyn FnMut(Part<'a>)) {
    for node in nodes {
        visit(Part::Node(node, in_loop));
        match node {
            Node::Action(pipeline) | Node::Field { pipeline, .. } | Node::Call { dot: Some(pipeline), .. } => {
                pipeline.walk(visit);
            }
            Node::Choice { arms, otherwise } => {
                for arm in arms {
                    arm.condition.walk(visit);
                    walk(&arm.nodes, in_loop, visit);
                }
                walk(otherwise, in_loop, visit);
            }
            Node::Loop(range) => {
                range.over.walk(visit);
                walk(&range.nodes, true, visit);
                walk(&range.otherwise, in_loop, visit);
            }
            Node::Text(_) | Node::Call { dot: None, .. } | Node::Break | Node::Continue => {}
        }
    }
}

impl Pipeline {
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(Part<'a>)) {
        visit(Part::Pipeline(self));
        for (index, command) in self.commands.iter().enumerate() {
            command.walk(Some(&self.commands[..index]), visit);
        }
    }
}

impl Command {
    pub fn walk<'a>(&'a self, before: Option<&'a [Command]>, visit: &mut dyn FnMut(Part<'a>)) {
        visit(Part::Command(self, before));
        if let Term::Group(pipeline) = &self.head {
            pipeline.walk(visit);
        }
        for arg in &self.args {
            arg.walk(None, visit);
        }
    }
}
