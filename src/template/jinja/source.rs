//! One file of a template: its text, what is known of it, and the text that minijinja is given.
//!
//! minijinja has no hook for a filter call, a captured block or an assignment, so calls to becalm's own hooks are set
//! into the text. Offsets in minijinja's errors are mapped back.

use minijinja::machinery::{Span, Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::env_values::MARK;
use super::scan::{self, Analysis};
use crate::model::text::{decode, position, suggestion};
use crate::model::{Answer, Query};
use crate::template::Error;

const MAX_SIZE: usize = 4 << 20;
/// minijinja limits nesting, but not chains of operators or of `elif`, which it also compiles by recursion.
const MAX_CHAIN: usize = 4000;
const STATEMENTS: &str = "autoescape block break call continue do elif else endautoescape endblock endcall endfilter \
    endfor endif endmacro endraw endset endwith extends filter for from if import include macro raw set with";

pub struct File {
    /// What messages call it.
    name: String,
    pub text: String,
    /// Errors don't show its lines.
    is_secret: bool,
    pub analysis: Analysis,
    /// For an include, the answer that it was read from.
    pub origin: Option<(Query, Answer)>,
}

pub fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default()
}

impl File {
    pub fn read(name: String, bytes: &[u8], env: bool, is_secret: bool) -> Result<Self, Error> {
        if bytes.len() > MAX_SIZE {
            return Err(Error::mistake(name, "a template can have at most 4 MiB"));
        }
        let text = decode(bytes).map_err(|at| {
            let shown = String::from_utf8_lossy(if is_secret { b"" } else { bytes });
            Error::mistake(&name, "the template is not UTF-8").at(&shown, at.line, at.column)
        })?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut file = Self { name, text, is_secret, analysis: Analysis::default(), origin: None };
        if let Some(offset) = file.text.find(MARK).filter(|_| env) {
            return Err(file.mistake(offset, "an env template can't hold the noncharacter U+FDD0"));
        }
        let tokens: Vec<_> = tokenize(&file.text, false, syntax()).map_while(Result::ok).collect();
        file.check_chains(&tokens)?;
        let tree = parse(&file.text, "", syntax()).map_err(|error| file.syntax_error(&error))?;
        let analysis = scan::scan(&tree, &file.text, &tokens, env);
        drop((tree, tokens));
        file.analysis = analysis;
        Ok(file)
    }

    fn check_chains(&self, tokens: &[(Token, Span)]) -> Result<(), Error> {
        let (mut in_tag, mut elifs, mut outer, mut starts_block) = (0, 0, Vec::new(), false);
        for (token, span) in tokens {
            match token {
                Token::BlockStart | Token::VariableStart => in_tag = 0,
                Token::Ident("if") if starts_block => outer.push(elifs),
                Token::Ident("elif") if starts_block => elifs += 1,
                Token::Ident("endif") if starts_block => elifs = outer.pop().unwrap_or(0),
                Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) | Token::Comma | Token::Colon => {}
                _ => in_tag += 1,
            }
            starts_block = matches!(token, Token::BlockStart);
            if in_tag > MAX_CHAIN || elifs > MAX_CHAIN {
                let cause = "a tag can have at most 4,000 names and operators, and an if at most 4,000 branches";
                return Err(self.mistake(span.start_offset as usize, cause));
            }
        }
        Ok(())
    }

    fn syntax_error(&self, error: &minijinja::Error) -> Error {
        let detail = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
        let hint = match detail.strip_prefix("unknown statement ") {
            Some(word) if STATEMENTS.split(' ').any(|known| known == word) => "; it does not belong here".to_owned(),
            Some(word) => suggestion(word, STATEMENTS.split(' ')),
            None if ["{{ .", "{{ end }}", "{{ range ", "{{ with ", "{{ key \""]
                .iter()
                .any(|go| self.text.contains(go)) =>
            {
                "; if this is a Go template, use --syntax go".to_owned()
            }
            None => String::new(),
        };
        let offset = error.range().map_or_else(|| self.line_start(error.line().unwrap_or(1)), |range| range.start);
        self.mistake(offset, format!("syntax error: {detail}{hint}"))
    }

    pub fn with_hooks(&self) -> String {
        let (mut text, mut done) = (String::new(), 0);
        for (offset, hook) in &self.analysis.hooks {
            text += &self.text[done..*offset];
            text += hook;
            done = *offset;
        }
        text + &self.text[done..]
    }

    /// From an offset in the text with hooks to one in the text as written.
    pub fn without_hooks(&self, mut offset: usize) -> usize {
        for (at, hook) in &self.analysis.hooks {
            if *at >= offset {
                break;
            }
            offset = offset.saturating_sub(hook.len()).max(*at);
        }
        offset
    }

    /// The offset of the first character that is not a blank.
    pub fn line_start(&self, line: usize) -> usize {
        let start = self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        self.text.len() - self.text[start..].trim_start_matches([' ', '\t']).len()
    }

    pub fn line_of(&self, offset: usize) -> usize {
        position(&self.text, offset).0
    }

    /// `text`, with its place.
    pub fn warning(&self, offset: usize, text: &str) -> String {
        let file = if self.origin.is_some() { format!(" of {}", self.name) } else { String::new() };
        format!("line {}{file}: {text}", self.line_of(offset))
    }

    pub fn mistake(&self, offset: usize, cause: impl Into<String>) -> Error {
        self.place(Error::mistake(&self.name, cause), offset)
    }

    pub fn failure(&self, offset: usize, cause: impl Into<String>) -> Error {
        self.place(Error::at_run_time(&self.name, cause), offset)
    }

    fn place(&self, error: Error, offset: usize) -> Error {
        let (line, column) = position(&self.text, offset);
        error.at(if self.is_secret { "" } else { &self.text }, line, column)
    }
}
