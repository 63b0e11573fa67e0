//! The man page. Flags and variables come from their tables, and the rest from the manual, which tests hold to the code.

use std::fmt::Write as _;

use clap::Command;

use super::{grammar, tables};
use crate::cli::flags;

const PROCESSES: &str = include_str!("../../../docs/reference/processes.md");
const JINJA: &str = include_str!("../../../docs/reference/jinja.md");
const GO: &str = include_str!("../../../docs/reference/go-functions.md");
const SPRIG: &str = include_str!("../../../docs/reference/go-sprig.md");

pub fn page() -> std::io::Result<Vec<u8>> {
    let man = clap_mangen::Man::new(all_in_one());
    let mut out = Vec::new();
    man.render_title(&mut out)?;
    man.render_name_section(&mut out)?;
    out.extend_from_slice(
        b".SH SYNOPSIS\n\\fBbecalm\\fR \\fISUBCOMMAND\\fR [\\fIOPTIONS\\fR] [\\-\\- \\fITASK\\fR [\\fIARG\\fR...]]\n",
    );
    out.extend_from_slice(format!(".SH SUBCOMMANDS\n{}", roff(&tables::subcommands())).as_bytes());
    man.render_options_section(&mut out)?;
    let jinja = ["Waiting", "Functions", "Instances", "Secrets", "Filters", "Tests"];
    let sections = [
        ("OTHER SUBCOMMANDS", tables::other_arguments()),
        ("EXAMPLES", format!("```\n{}\n```", grammar::EXAMPLES.trim_start_matches("Examples:\n"))),
        ("EXIT STATUS", section(PROCESSES, "Exit status").to_owned()),
        ("SIGNALS", section(PROCESSES, "Signals").to_owned()),
        ("ENVIRONMENT", format!("{}\n## Set by becalm\n{}", tables::environment(), section(PROCESSES, "Environment"))),
        ("JINJA FUNCTIONS", jinja.map(|heading| format!("## {heading}\n{}", section(JINJA, heading))).join("\n")),
        ("GO FUNCTIONS", GO.to_owned()),
        ("SPRIG AND SOCKADDR", SPRIG.to_owned()),
    ];
    for (title, markdown) in sections {
        out.extend_from_slice(format!(".SH {title}\n{}", roff(&markdown)).as_bytes());
    }
    Ok(out)
}

/// One command for the subcommands that take a config: `check` has nearly every flag, so each is listed once, under its group.
fn all_in_one() -> Command {
    let args =
        flags::groups().flat_map(|group| group.flags.iter().map(|it| grammar::arg(it).help_heading(group.heading)));
    let page = Command::new("becalm").version(env!("CARGO_PKG_VERSION")).about(env!("CARGO_PKG_DESCRIPTION"));
    page.args(args)
}

fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    page.split("\n## ").find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n')).unwrap_or_default()
}

/// Knows only what those pages use: headings, paragraphs, code, and tables of two columns.
fn roff(markdown: &str) -> String {
    let (mut out, mut in_code, mut lines) = (String::new(), false, markdown.lines().peekable());
    while let Some(line) = lines.next() {
        let row = line.strip_prefix("| ").and_then(|row| row.strip_suffix(" |")?.split_once(" | "));
        let _ = if line.starts_with("```") {
            in_code = !in_code;
            writeln!(out, "{}", if in_code { ".nf" } else { ".fi" })
        } else if in_code {
            writeln!(out, "{}", escape(line))
        } else if line.starts_with("# ") || lines.next_if(|next| next.starts_with("|-")).is_some() {
            continue;
        } else if line.starts_with('#') {
            writeln!(out, ".SS {}", escape(line.trim_start_matches(['#', ' '])))
        } else if let Some((term, meaning)) = row {
            writeln!(out, ".TP\n{}\n{}", inline(&term.replace("\\|", "|")), inline(&meaning.replace("\\|", "|")))
        } else if line.is_empty() {
            writeln!(out, ".PP")
        } else {
            writeln!(out, "{}", inline(line))
        };
    }
    out
}

/// Code is set in bold, and a link is its text.
fn inline(text: &str) -> String {
    // Between double backticks, single ones are themselves.
    let parts = text.split("``").enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split('`').zip([false, true].into_iter().cycle()).collect(),
        _ => vec![(part.trim(), true)],
    });
    let unlinked = |prose: &str| -> String {
        let pieces =
            prose.split(']').map(|it| it.strip_prefix('(').and_then(|it| it.split_once(')')).map_or(it, |it| it.1));
        pieces.collect::<String>().replace(['[', '*'], "")
    };
    parts
        .map(|(part, is_code)| if is_code { format!("\\fB{}\\fR", escape(part)) } else { escape(&unlinked(part)) })
        .collect()
}

fn escape(text: &str) -> String {
    let text = text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('`', "\\(ga");
    // At the start of a line, a dot would begin a request.
    if text.starts_with('.') { format!("\\&{text}") } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_man_page_has_signals_variables_and_functions_and_no_markdown() {
        let page = String::from_utf8(super::page().unwrap()).unwrap();
        let ours = page.split_once(".SH EXAMPLES").unwrap().1;
        for term in ["TSTP", "CONSUL_HTTP_ADDR", "BECALM_STAGED", "sticky(count=, spread=)", "keyExists PATH", "genCA "]
        {
            assert!(ours.contains(&format!("\\fB{term}")), "{term}");
        }
        assert!(ours.contains("128+N") && ours.split("\n.SS").all(|section| section.lines().count() > 2));
        for line in ours.lines().skip(1) {
            assert!(!line.starts_with(['|', '#']) && !line.contains(".md"), "{line}");
            let request = line.strip_prefix('.').and_then(|line| line.split(' ').next());
            assert!(request.is_none_or(|it| ["SH", "SS", "TP", "PP", "nf", "fi"].contains(&it)), "{line}");
        }
    }
}
