//! Prints one value for one verb.

use std::iter;

use super::quote::{can_backquote, quote};
use crate::template::go::lang::limits::{check_bytes, deeper};
use crate::template::go::lang::value::{push_char, runes};
use crate::template::go::lang::{List, Map, Object, Result, Value};

/// What stands between `%` and a verb.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Spec {
    pub plus: bool,
    pub minus: bool,
    pub sharp: bool,
    pub space: bool,
    pub zero: bool,
    /// `%+v`.
    pub field_names: bool,
    /// `%#v`.
    pub go_syntax: bool,
    pub width: usize,
    pub precision: Option<usize>,
}

pub struct Printer<'a> {
    pub out: &'a mut Vec<u8>,
    pub spec: Spec,
    /// A value is being shown as the wrong one for its verb, so without its `String` method.
    erring: bool,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Vec<u8>, spec: Spec) -> Self {
        Self { out, spec, erring: false }
    }

    pub fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    pub(super) fn pad(&mut self, text: &[u8]) {
        self.pad_with(if self.spec.zero && !self.spec.minus { b'0' } else { b' ' }, text);
    }

    pub(super) fn pad_with(&mut self, fill: u8, text: &[u8]) {
        let width = self.spec.width;
        let padding = iter::repeat_n(fill, if width == 0 { 0 } else { width - runes(text).take(width).count() });
        if self.spec.minus {
            self.out.extend_from_slice(text);
            self.out.extend(padding);
        } else {
            self.out.extend(padding);
            self.out.extend_from_slice(text);
        }
    }

    pub fn value(&mut self, value: &Value, verb: char, depth: usize) -> Result<()> {
        let fits = match value {
            _ if verb == 'T' && !matches!(value, Value::Nil) => self.string(value.type_name().as_bytes(), 's'),
            Value::Nil | Value::Unknown => self.nil(verb, depth),
            Value::Bool(truth) => {
                let fits = matches!(verb, 'v' | 't');
                if fits {
                    self.pad(if *truth { b"true" } else { b"false" });
                }
                fits
            }
            Value::Int(number, _) => self.integer((*number).into(), false, verb),
            Value::Uint(number, _) => self.integer((*number).into(), true, verb),
            Value::Float(number) => self.float(*number, verb),
            Value::Complex(real, imaginary) => self.complex(*real, *imaginary, verb),
            Value::Str(text) | Value::Number(text) => self.string(text, verb),
            Value::List(list) => self.list(list, verb, depth).map(|()| true)?,
            Value::Map(map) => self.map(map, verb, depth).map(|()| true)?,
            Value::Instance(instance) => self.object(&**instance, verb, depth)?,
            Value::Object(object) => self.object(&**object, verb, depth)?,
            Value::NilPointer(type_name) if self.spec.go_syntax => {
                self.put(&format!("({type_name})(nil)"));
                true
            }
            Value::NilPointer(_) if verb == 'v' => self.nil(verb, 0),
            Value::NilPointer(_) => "bdoxX".contains(verb) && self.integer(0, true, verb),
            Value::Channel(_) => verb == 'v' && self.string(value.type_name().as_bytes(), 's'),
        };
        if !fits {
            self.put("%!");
            push_char(self.out, verb);
            self.put("(");
            let was_erring = std::mem::replace(&mut self.erring, true);
            self.typed(value)?;
            self.erring = was_erring;
            self.put(")");
        }
        check_bytes(self.out.len())
    }

    /// `type=value`, as in a complaint about an argument.
    pub(super) fn typed(&mut self, value: &Value) -> Result<()> {
        self.put(value.type_name());
        if matches!(value, Value::Nil) {
            return Ok(());
        }
        self.put("=");
        self.value(value, 'v', 0)
    }

    fn nil(&mut self, verb: char, depth: usize) -> bool {
        match (depth, verb) {
            (0, 'v' | 'T') => self.pad(b"<nil>"),
            (0, _) => return false,
            _ => self.put(if self.spec.go_syntax { "interface {}(nil)" } else { "<nil>" }),
        }
        true
    }

    fn complex(&mut self, real: f64, imaginary: f64, verb: char) -> bool {
        let fits = "vbgGxXfFeE".contains(verb);
        if fits {
            self.put("(");
            self.float(real, verb);
            let plus = std::mem::replace(&mut self.spec.plus, true);
            self.float(imaginary, verb);
            self.spec.plus = plus;
            self.put("i)");
        }
        fits
    }

    fn string(&mut self, text: &[u8], verb: char) -> bool {
        let spec = self.spec;
        let cut = |most| &text[..runes(text).take(most).map(|(_, bytes)| bytes.len()).sum()];
        let mut built = Vec::new();
        match verb {
            'v' | 's' if !spec.go_syntax => {
                self.pad(spec.precision.map_or(text, cut));
                return true;
            }
            'v' | 'q' => match spec.precision.map_or(text, cut) {
                text if spec.sharp && can_backquote(text) => built = [b"`", text, b"`"].concat(),
                text => quote(&mut built, text, '"', spec.plus),
            },
            'x' | 'X' => {
                let digits = if verb == 'x' { b"0123456789abcdef" } else { b"0123456789ABCDEF" };
                for (index, byte) in text.iter().take(spec.precision.unwrap_or(usize::MAX)).enumerate() {
                    if spec.space && index > 0 {
                        built.push(b' ');
                    }
                    if spec.sharp && (spec.space || index == 0) {
                        built.extend([b'0', verb as u8]);
                    }
                    built.extend([digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]]);
                }
            }
            _ => return false,
        }
        self.pad(&built);
        true
    }

    /// Writes `items` between brackets, or in Go's syntax after the name of their type.
    pub fn enclose<T>(
        &mut self,
        type_name: &str,
        (open, close): (&str, &str),
        items: impl IntoIterator<Item = T>,
        mut item: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let (open, between, close) = if self.spec.go_syntax {
            self.put(type_name);
            ("{", ", ", "}")
        } else {
            (open, " ", close)
        };
        self.put(open);
        for (index, each) in items.into_iter().enumerate() {
            self.put(if index > 0 { between } else { "" });
            item(self, each)?;
        }
        self.put(close);
        Ok(())
    }

    fn list(&mut self, list: &List, verb: char, depth: usize) -> Result<()> {
        if self.spec.go_syntax && list.is_nil() {
            self.put(&format!("{}(nil)", list.type_name()));
            return Ok(());
        }
        let depth = deeper(depth)?;
        self.enclose(list.type_name(), ("[", "]"), list.iter(), |this, item| this.value(item, verb, depth))
    }

    fn map(&mut self, map: &Map, verb: char, depth: usize) -> Result<()> {
        if self.spec.go_syntax && map.is_nil() {
            self.put(&format!("{}(nil)", map.type_name()));
            return Ok(());
        }
        let depth = deeper(depth)?;
        self.enclose(map.type_name(), ("map[", "]"), map.entries(), |this, (key, item)| {
            this.value(&key.value(), verb, depth)?;
            this.put(":");
            this.value(&item, verb, depth)
        })
    }

    fn object(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<bool> {
        if !self.erring
            && !self.spec.go_syntax
            && "vsxXq".contains(verb)
            && let Some(text) = object.string()
        {
            return Ok(self.string(&text, verb));
        }
        match object.scalar() {
            Some(Value::Int(number, _)) => return Ok(self.integer(number.into(), false, verb)),
            Some(scalar) => self.value(&scalar, verb, depth)?,
            None => {
                // Inside another value Go prints a pointer's address, which would differ from run to run.
                self.put(if object.is_pointer() { "&" } else { "" });
                self.fields(object, verb, depth)?;
            }
        }
        Ok(true)
    }

    pub(super) fn fields(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<()> {
        let depth = deeper(depth)?;
        self.enclose(object.type_name().trim_start_matches('*'), ("{", "}"), object.entries(), |this, (name, field)| {
            if this.spec.field_names || this.spec.go_syntax {
                this.put(name);
                this.put(":");
            }
            this.value(&field, verb, depth)
        })
    }
}
