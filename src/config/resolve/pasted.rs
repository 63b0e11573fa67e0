//! Where a `template` block that was pasted from a Nomad job, which is HCL 2, would mean something else in HCL 1.

use super::ConfigRequest;
use crate::config::section::Section;
use crate::config::tree::Value;
use crate::config::words;

const HCL2: [(&str, &str); 4] = [
    ("$${", "HCL 2 reads that as ${, which is what to write here"),
    ("%%{", "HCL 2 reads that as %{, which is what to write here"),
    ("${var.", "only a Nomad job has variables, so put in the value"),
    ("${local.", "only a Nomad job has locals, so put in the value"),
];

pub fn warn_of_hcl2(block: &Section, request: &ConfigRequest) {
    let text = block.value("data", |value| Ok(value.scalar().unwrap_or_default().to_owned())).unwrap_or_default();
    for (sign, remedy) in HCL2.iter().filter(|(sign, _)| text.contains(sign) && !request.mode.is_older_tool()) {
        block.warn_block(&format!("template.data holds {sign}, which stays as it is written: {remedy}"));
    }
}

/// To Nomad `perms = 400` is octal, while JSON has no way but 420 to write 0644. A number is read in the
/// way that makes sense, and few do both ways.
pub fn mode(block: &Section, value: &Value) -> Result<u32, String> {
    let decimal = words::mode(value);
    let octal = match value {
        Value::Number(digits) => u32::from_str_radix(digits, 8).ok(),
        _ => None,
    };
    let Some(octal) = octal.filter(|octal| is_plausible(*octal) && decimal != Ok(*octal)) else { return decimal };
    if !decimal.as_ref().is_ok_and(|decimal| is_plausible(*decimal)) {
        return Ok(octal);
    }
    let decimal = decimal?;
    block.warn_block(&format!(
        "template.perms: {octal:o} is read as decimal, so 0{decimal:o}; for octal, write 0{octal:o}"
    ));
    Ok(decimal)
}

/// The owner may read, nobody may do more than the class before, and whoever may write may do all the owner may.
fn is_plausible(mode: u32) -> bool {
    let [owner, group, other] = [mode >> 6, mode >> 3 & 7, mode & 7];
    let is_sound = |bits: u32| bits & 0o2 == 0 || bits == owner;
    (4..8).contains(&owner) && group & !owner == 0 && other & !group == 0 && is_sound(group) && is_sound(other)
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;

    use crate::config::{ConfigRequest, Mode, OnChange, Template, hcl, resolve};
    use crate::model::Vars;

    fn read(body: &str) -> (Template, String) {
        let entries = hcl::parse("c", &format!("exec {{ command = \"a\" }} template {{ destination = \"b\" {body} }}"));
        let (mut config, warnings) = resolve(&entries.unwrap(), &ConfigRequest::new(Mode::Run, &Vars::new())).unwrap();
        (config.templates.remove(0), warnings.join("\n"))
    }

    #[test]
    fn a_number_is_the_mode_that_was_meant_or_draws_a_warning() {
        let cases = [
            ("data", 400, 0o400, false),
            ("data", 444, 0o444, false),
            ("data", 755, 0o755, false),
            ("data", 420, 0o644, false),
            ("data", 500, 0o500, false),
            ("data", 511, 0o777, true),
            ("contents", 400, 0o400, false),
            ("contents", 511, 0o777, true),
        ];
        for (key, number, mode, warns) in cases {
            let (template, warnings) = read(&format!("{key} = \"a\" perms = {number}"));
            assert_eq!(
                (template.destination.unwrap().mode, warnings.contains("decimal")),
                (Some(mode), warns),
                "{number}"
            );
        }
    }

    #[test]
    fn the_signal_is_sighup_unless_it_is_named() {
        assert_eq!(read("data = \"a\" change_mode = \"signal\"").0.on_change, OnChange::Signal(Signal::SIGHUP));
    }

    #[test]
    fn what_only_hcl_2_would_replace_draws_a_warning() {
        let warnings = read("data = \"${var.x} $${y}\"").1;
        assert!(
            warnings.contains("only a Nomad job has variables") && warnings.contains("reads that as ${"),
            "{warnings}"
        );
        assert_eq!(read("contents = \"$${y}\"").1, "");
    }
}
