//! Parses what is inside an action: declarations, commands and their arguments.

use bytes::Bytes;

use super::blocks::Parser;
use super::lex::{Token, TokenKind};
use super::{Command, Literal, Name, Pipeline, Term, literal};
use crate::model::text::{glob_matches, suggestion};
use crate::template::go::lang::BUILTINS;
use crate::template::go::lang::instance::InstanceField;
use crate::template::go::lang::{GoFault, Result, Str};

const KEYWORDS: [&str; 10] = ["block", "break", "continue", "define", "else", "end", "if", "range", "template", "with"];

impl Parser<'_> {
    /// Parses up to and including the token `end`.
    pub fn pipeline(&mut self, end: TokenKind, most_variables: usize) -> Result<Pipeline> {
        let at = self.peek(0).at;
        let (variables, declares) = self.variables(most_variables)?;
        let (mut slots, mut unset) = (Vec::new(), None);
        for variable in variables {
            let name = self.bytes(variable);
            let existing = self.scope.slot(name).filter(|_| !declares);
            if !declares && existing.is_none() {
                unset = Some(variable);
            }
            slots.push(existing.unwrap_or_else(|| self.scope.declare(name)));
        }
        let mut commands = self.commands(end)?;
        if let Some(variable) = unset {
            let head = Term::Broken(format!("{} is not declared; use := the first time", self.text(variable)));
            commands = vec![Command { at: variable.at, head, fields: Vec::new(), args: Vec::new() }];
        }
        if declares {
            slots.iter().for_each(|slot| self.scope.give_value(*slot));
        }
        commands.shrink_to_fit();
        Ok(Pipeline { at, slots, commands })
    }

    /// The variables before `:=` or `=`, and whether it was the first.
    fn variables(&mut self, most: usize) -> Result<(Vec<Token>, bool)> {
        let mut variables = Vec::new();
        while self.peek(0).kind == TokenKind::Variable
            && matches!(self.peek(1).kind, TokenKind::Comma | TokenKind::Declare | TokenKind::Assign)
        {
            variables.push(self.advance());
            let after = self.advance();
            if after.kind != TokenKind::Comma {
                return Ok((variables, after.kind == TokenKind::Declare));
            }
            if variables.len() == most {
                return Err(GoFault::mistake(after.at, "too many variables: range can set two, and all else one"));
            }
        }
        if variables.is_empty() {
            Ok((variables, false))
        } else {
            Err(self.unexpected(self.peek(0), "a variable and :="))
        }
    }

    fn commands(&mut self, end: TokenKind) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        loop {
            let mut command = self.operand()?;
            if !commands.is_empty() && command.fields.is_empty() && matches!(command.head, Term::Dot | Term::Literal(_))
            {
                return Err(GoFault::mistake(command.at, "only a function or a method can follow |"));
            }
            while !matches!(self.peek(0).kind, TokenKind::Pipe | TokenKind::Close | TokenKind::RightParen) {
                if self.touches() {
                    return Err(self.unexpected(self.peek(0), "a space"));
                }
                command.args.push(self.operand()?);
            }
            command.args.shrink_to_fit();
            commands.push(command);
            let mut after = self.advance();
            // Go lets a pipeline end in a bar.
            if after.kind == TokenKind::Pipe && self.peek(0).kind == end {
                after = self.advance();
            }
            match after.kind {
                TokenKind::Pipe => {}
                kind if kind == end => return Ok(commands),
                TokenKind::Close => return Err(self.unexpected(after, "\")\"")),
                _ => return Err(GoFault::mistake(after.at, "this parenthesis closes nothing")),
            }
        }
    }

    fn operand(&mut self) -> Result<Command> {
        let token = self.advance();
        let mut fields = Vec::new();
        let malformed = |what: &str| GoFault::mistake(token.at, format!("this is not a valid {what}"));
        let head = match token.kind {
            TokenKind::Dot => Term::Dot,
            TokenKind::Field => {
                fields.push(self.name(token));
                Term::Dot
            }
            TokenKind::Variable => self.variable(token)?,
            TokenKind::Word => self.word(token)?,
            TokenKind::Number => literal::number(self.text(token)).ok_or_else(|| malformed("number"))?,
            TokenKind::Char => Term::Literal(Literal::Int(
                literal::character(self.bytes(token)).ok_or_else(|| malformed("character"))?,
            )),
            TokenKind::String => Term::Literal(Literal::Str(self.string(token)?)),
            TokenKind::LeftParen => {
                Term::Group(Box::new(self.nested(token.at, |this| this.pipeline(TokenKind::RightParen, 1))?))
            }
            _ => return Err(self.unexpected(token, "a value")),
        };
        while self.peek(0).kind == TokenKind::Field && self.touches() {
            let field = self.advance();
            if token.kind == TokenKind::Dot || matches!(head, Term::Literal(_)) {
                return Err(GoFault::mistake(field.at, "a field can't follow this value"));
            }
            fields.push(self.name(field));
        }
        Ok(Command { at: token.at, head, fields, args: Vec::new() })
    }

    pub fn string(&self, token: Token) -> Result<Str> {
        let bytes = literal::string(self.bytes(token));
        let bytes =
            bytes.ok_or_else(|| GoFault::mistake(token.at, "this string has an escape that Go does not know"))?;
        Ok(Bytes::from(bytes).into())
    }

    fn name(&self, field: Token) -> Name {
        let text = &self.text(field)[1..];
        Name { at: field.at, text: text.into(), key: text.into(), of_instance: InstanceField::named(text) }
    }

    fn variable(&self, token: Token) -> Result<Term> {
        let name = self.text(token);
        match self.scope.slot(name.as_bytes()) {
            Some(slot) => Ok(Term::Variable(slot)),
            None if self.scope.knows(name.as_bytes()) => Ok(Term::Broken(format!("{name} has no value here"))),
            None => {
                let name = &name[..name.floor_char_boundary(80)];
                let near = suggestion(name, self.scope.names().filter(|known| (2..100).contains(&known.len())));
                Err(GoFault::mistake(token.at, format!("undefined variable {name}{near}")))
            }
        }
    }

    fn word(&self, token: Token) -> Result<Term> {
        let name = self.text(token);
        let denylist = &self.dialect.options.function_denylist;
        Ok(match (name, BUILTINS.get(name), self.dialect.functions.get(name)) {
            ("nil", ..) => Term::Literal(Literal::Nil),
            ("true" | "false", ..) => Term::Literal(Literal::Bool(name == "true")),
            (_, _, Some(_)) if denylist.iter().any(|pattern| glob_matches(pattern, name)) => {
                Term::Broken(format!("{name} is disabled by function_denylist"))
            }
            (_, _, Some(function)) | (_, Some(function), _) => Term::Function(function),
            _ if KEYWORDS.contains(&name) => return Err(self.unexpected(token, "a value")),
            _ => {
                let name = &name[..name.floor_char_boundary(80)];
                let prefixed = format!("sprig_{name}");
                let near = match self.dialect.functions.get(&prefixed) {
                    Some(_) => format!("; did you mean \"{prefixed}\"?"),
                    None => suggestion(name, BUILTINS.names().chain(self.dialect.functions.names()).chain(KEYWORDS)),
                };
                return Err(GoFault::mistake(token.at, format!("unknown function \"{name}\"{near}")));
            }
        })
    }
}
