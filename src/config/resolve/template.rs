//! `template` blocks, in becalm's, consul-template's and Nomad's words.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::task::{self, Exec};
use super::{ConfigRequest, Mode, mapping, pasted};
use crate::config::mapping::Mapping;
use crate::config::section::Section;
use crate::config::tree::Origin;
use crate::config::{
    Command, Delivery, Destination, EnvFormat, GoOptions, OnChange, OnMissing, Syntax, Template, TemplateSource,
    Window, words,
};

const SYNTAXES: [(&str, Syntax); 2] = [("jinja", Syntax::Jinja), ("go", Syntax::Go)];
const ENV_FORMATS: [(&str, EnvFormat); 6] = [
    ("dotenv", EnvFormat::Dotenv),
    ("sh", EnvFormat::Sh),
    ("systemd", EnvFormat::Systemd),
    ("docker", EnvFormat::Docker),
    ("compose", EnvFormat::Compose),
    ("json", EnvFormat::Json),
];
const ON_MISSING: [(&str, OnMissing); 2] = [("freeze", OnMissing::Freeze), ("keep", OnMissing::Keep)];
const NOMAD_SCRIPT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum ChangeMode {
    Restart,
    Signal,
    Script,
    Noop,
}

const CHANGE_MODES: [(&str, ChangeMode); 4] = [
    ("restart", ChangeMode::Restart),
    ("signal", ChangeMode::Signal),
    ("script", ChangeMode::Script),
    ("noop", ChangeMode::Noop),
];

/// What the rest of the config says about every template.
struct TemplateDefaults<'a> {
    request: &'a ConfigRequest,
    exec: &'a Exec,
    command_timeout: Option<Duration>,
    delimiters: (Option<String>, Option<String>),
    on_missing: OnMissing,
    error_fatal: Option<bool>,
    /// A flag's `error_fatal` wins over a template's own.
    error_fatal_is_flag: bool,
}

pub fn read_all(
    top: &Section,
    request: &ConfigRequest,
    exec: &Exec,
    command_timeout: Option<Duration>,
) -> Vec<Template> {
    let shared = TemplateDefaults {
        request,
        exec,
        command_timeout,
        delimiters: top.block("default_delimiters", |block| (block.text("left"), block.text("right"))),
        on_missing: top.parsed("on_missing", words::one_of(&ON_MISSING)).unwrap_or(OnMissing::Freeze),
        error_fatal: top.switch("template_error_fatal"),
        error_fatal_is_flag: matches!(top.origin("template_error_fatal"), Some(Origin::Flag(_))),
    };
    let mut templates = top.blocks("template", |block| read(block, &shared));
    // The older tools run with nothing to read, as when their config folder is still empty.
    let always = matches!(request.mode, Mode::ConsulTemplate | Mode::Envconsul) && templates.is_empty();
    let is_placed = templates.iter().any(|template| matches!(template.source, TemplateSource::Mapping(_)));
    let mapping = mapping::read(top, request, is_placed);
    if is_placed {
        place_mapping(top, request, &mapping, &mut templates);
    } else if always || !mapping.is_empty() {
        let mut mapped = Template::new(TemplateSource::Mapping(Box::new(mapping)));
        mapped.env = Some(EnvFormat::Dotenv);
        mapped.on_missing = shared.on_missing;
        mapped.error_fatal = shared.error_fatal.unwrap_or(false);
        templates.insert(0, mapped);
        if exec.is_external() || !exec.has_task && matches!(request.mode, Mode::Watch | Mode::ConsulTemplate) {
            ["prefix", "service", "secret"]
                .into_iter()
                .for_each(|key| top.refuse(key, "needs a task to take its variables, as becalm's child"));
        }
    }
    let window = settle(top);
    let allowed_names = top.list("allow_name", words::variable_name);
    for template in &mut templates {
        template.settle = template.settle.or(window);
        template.allowed_names.clone_from(&allowed_names);
        if exec.task.is_none() {
            template.on_change = OnChange::Nothing;
        }
    }
    share_commands(&mut templates);
    templates
}

/// Gives the variables of the `prefix`, `service` and `secret` blocks to the templates that have `mapped = true`.
fn place_mapping(top: &Section, request: &ConfigRequest, mapping: &Mapping, templates: &mut [Template]) {
    if mapping.is_empty() {
        top.refuse_block("there are no variables to map: give --prefix, --secret or --service, or such a block");
    }
    for template in templates {
        if let TemplateSource::Mapping(own) = &mut template.source {
            let is_written = template.destination.is_some() || request.mode == Mode::Render;
            **own = Mapping { written_as: template.env.filter(|_| is_written), ..mapping.clone() };
        }
    }
}

/// Templates that name one command get the longest of their timeouts, so that it is one command and runs once.
fn share_commands(templates: &mut [Template]) {
    let mut longest: HashMap<Vec<String>, Option<Duration>> = HashMap::new();
    for command in templates.iter().filter_map(|template| template.command.as_ref()) {
        let timeout = longest.entry(command.argv.clone()).or_insert(command.timeout);
        *timeout = timeout.zip(command.timeout).map(|(a, b)| a.max(b));
    }
    for command in templates.iter_mut().filter_map(|template| template.command.as_mut()) {
        command.timeout = longest.get(&command.argv).copied().flatten();
    }
}

fn read(block: &Section, shared: &TemplateDefaults) -> Option<Template> {
    let request = shared.request;
    let source = source(block);
    pasted::warn_of_hcl2(block, request);
    let mut template = Template::new(source.clone().unwrap_or(TemplateSource::File(PathBuf::new())));
    let usual_syntax = if request.mode.is_older_tool() { Syntax::Go } else { template.syntax };
    template.syntax = block.parsed("syntax", words::one_of(&SYNTAXES)).unwrap_or(usual_syntax);
    template.target = block.parsed("name", words::target_name);
    template.go = go_options(block, template.syntax, shared);
    let format = block.parsed("env_format", words::one_of(&ENV_FORMATS));
    template.variable = block.parsed("variable", words::variable_name);
    let is_env = block.switch("env").unwrap_or(false)
        || template.variable.is_some()
        || matches!(source, Some(TemplateSource::Mapping(_)));
    template.env = is_env.then(|| format.unwrap_or_default());
    if template.env.is_none() {
        block.refuse("env_format", "needs env = true");
    }
    // An injected Agent writes for the pod's other containers, which run as other users, and nobody else sees its volume.
    let closes_secrets = request.mode != Mode::VaultAgent || !request.env.contains_key("KUBERNETES_SERVICE_HOST");
    template.destination = destination(block).map(|destination| Destination { closes_secrets, ..destination });
    template.settle = settle(block);
    template.splay = block.duration("splay");
    let own_error_fatal = block.switch("error_fatal").filter(|_| !shared.error_fatal_is_flag);
    template.error_fatal = own_error_fatal.or(shared.error_fatal).unwrap_or(false);
    read_actions(block, shared, &mut template);
    block.unused("vault_grace", "becalm times the renewal of leases by itself");
    template.on_missing = block.parsed("on_missing", words::one_of(&ON_MISSING)).unwrap_or(shared.on_missing);
    template.once = block.switch("once").unwrap_or(false);
    source?;
    check_destination(block, shared, &template);
    Some(template)
}

fn source(block: &Section) -> Option<TemplateSource> {
    if block.switch("mapped") == Some(true) {
        ["source", "contents", "data", "variable"]
            .into_iter()
            .for_each(|key| block.refuse(key, "can't go with mapped"));
        return Some(TemplateSource::Mapping(Box::default()));
    }
    let file = block.path_text("source");
    let key = block.latest("contents", "data");
    let inline = |key| block.value(key, |value| value.scalar().map(str::to_owned));
    let text = inline(key).or_else(|| inline("data"));
    if block.has("contents") && block.has("data") {
        block.refuse("data", "is another name for contents, which is set too");
    }
    match (file, text) {
        (Some(file), _) => {
            block.refuse(key, "can't go with source");
            Some(TemplateSource::File(file.into()))
        }
        (None, Some(text)) => {
            Some(TemplateSource::Inline { name: format!("({})", block.origin(key).or(block.start())?), text })
        }
        (None, None) => {
            if !block.has("source") {
                block.refuse_block("a template needs source or contents");
            }
            None
        }
    }
}

fn go_options(block: &Section, syntax: Syntax, shared: &TemplateDefaults) -> GoOptions {
    let denied = |key| block.list(key, words::plain);
    let mut options = GoOptions {
        left_delimiter: block.text("left_delimiter"),
        right_delimiter: block.text("right_delimiter"),
        error_on_missing_key: block.switch("error_on_missing_key").unwrap_or(false),
        function_denylist: [denied("function_denylist"), denied("function_blacklist")].concat(),
        sandbox_path: block.path("sandbox_path"),
    };
    if syntax == Syntax::Jinja {
        for key in ["left_delimiter", "right_delimiter", "function_denylist", "function_blacklist", "sandbox_path"] {
            block.refuse(key, "applies to Go templates, and this one is Jinja");
        }
        if !options.error_on_missing_key {
            block.unused("error_on_missing_key", "Jinja never accepts an undefined value");
        }
        return GoOptions::default();
    }
    options.left_delimiter = options.left_delimiter.or_else(|| shared.delimiters.0.clone());
    options.right_delimiter = options.right_delimiter.or_else(|| shared.delimiters.1.clone());
    options
}

fn destination(block: &Section) -> Option<Destination> {
    let path = block.path_text("destination");
    let mut destination = Destination::new(path.as_deref().unwrap_or_default().into());
    // To the older tools a mode of 0 means none.
    destination.mode = block.value("perms", |value| pasted::mode(block, value)).filter(|mode| *mode != 0);
    let owner = block.text("owner").unwrap_or_default();
    let (user, group) = owner.split_once(':').unwrap_or((&owner, ""));
    let part = |name, number, in_owner: &str| {
        let part = block.text(name).or(block.text(number)).unwrap_or_else(|| in_owner.to_owned());
        Some(part).filter(|part| !part.is_empty() && part != "-1")
    };
    (destination.user, destination.group) = (part("user", "uid", user), part("group", "gid", group));
    destination.create_folders = block.switch("create_dest_dirs").unwrap_or(true);
    destination.backup = block.switch("backup").unwrap_or(false);
    destination.in_place = block.switch("in_place").unwrap_or(false);
    let Some(path) = path.filter(|path| path != "-") else {
        for key in ["perms", "owner", "user", "uid", "group", "gid", "backup", "in_place", "validate"] {
            block.unused(key, "the template has no destination");
        }
        return None;
    };
    destination.items = path.ends_with('/');
    destination.path = destination.path.components().collect();
    Some(destination)
}

fn check_destination(block: &Section, shared: &TemplateDefaults, template: &Template) {
    let ConfigRequest { mode, delivery, check_only, .. } = shared.request;
    match &template.destination {
        Some(Destination { items: true, .. }) if template.env.is_some() => {
            block.refuse("destination", "an env template needs a file, not a folder");
        }
        Some(_) => {}
        None if shared.exec.is_external() && !mode.is_one_shot() => {
            block.refuse_block(&format!("{} needs a destination, for the Nomad task to read", template.name()));
        }
        None if *check_only || (block.has("destination") && mode.is_one_shot()) => {}
        None if *delivery == Delivery::Diff => {
            block.refuse_block(&format!("{} has no destination for --diff to compare with", template.name()));
        }
        None if mode.is_one_shot() || *delivery == Delivery::Dry => {}
        None if template.env.is_some() && (shared.exec.has_task || *mode == Mode::Run) => {}
        None => {
            let how = match (block.start(), &template.source) {
                (Some(Origin::Flag(_)), TemplateSource::Mapping(_)) => ": name one with --env-file",
                (Some(Origin::Flag(_)), _) => ": write SRC:DEST",
                _ => "",
            };
            block.refuse_block(&format!("{} needs a file as its destination{how}", template.name()));
        }
    }
}

/// What follows a change: the task's restart or signal, and the commands.
fn read_actions(block: &Section, shared: &TemplateDefaults, template: &mut Template) {
    let timeout = block.parsed("command_timeout", words::limit).unwrap_or(shared.command_timeout);
    template.validate = task::command(block, "validate", timeout).filter(|_| template.destination.is_some());
    template.command = task::command(block, "command", timeout);
    block.block("exec", |exec| read_exec(exec, timeout, template));

    let change_mode = block.parsed("change_mode", words::one_of(&CHANGE_MODES));
    let signal = block.parsed("change_signal", words::signal);
    let script = block.block("change_script", change_script);
    let lacks = |key| block.refuse("change_mode", &format!("needs {key}"));
    match change_mode {
        Some(ChangeMode::Script) if script.is_none() => lacks("change_script.command"),
        Some(ChangeMode::Script) if template.command.is_some() => {
            block.refuse("change_script", "can't go with command")
        }
        Some(ChangeMode::Script) => template.command = script,
        _ => block.unused("change_script", "change_mode is not \"script\""),
    }
    if change_mode != Some(ChangeMode::Signal) {
        block.unused("change_signal", "change_mode is not \"signal\"");
    }
    let nomads = change_mode.map(|mode| match mode {
        ChangeMode::Restart => OnChange::Restart,
        ChangeMode::Signal => OnChange::Signal(signal.unwrap_or(Signal::SIGHUP)),
        ChangeMode::Script | ChangeMode::Noop => OnChange::Nothing,
    });
    let own = block.parsed("on_change", words::on_change);
    if own.is_some() {
        block.refuse("change_mode", "can't go with on_change");
    }
    let usual =
        shared.exec.reload_signal.filter(|_| template.env.is_none()).map_or(OnChange::Restart, OnChange::Signal);
    template.on_change = own.or(nomads).unwrap_or(usual);
    let has_task = shared.exec.has_task || shared.request.mode.is_one_shot();
    if !has_task && template.on_change != OnChange::Nothing {
        ["on_change", "change_mode"].into_iter().for_each(|key| block.unused(key, "there is no task"));
    }
}

fn read_exec(block: &Section, timeout: Option<Duration>, template: &mut Template) {
    let timeout = block.parsed("timeout", words::limit).unwrap_or(timeout);
    let command = task::command(block, "command", timeout).or(template.command.take());
    let enabled = block.switch("enabled") != Some(false);
    let inherit = block.block("env", task::inherit);
    template.command = command.filter(|_| enabled).map(|command| Command { timeout, inherit, ..command });
    if template.command.is_none() {
        block.unused("env", "the template has no command");
    }
    template.splay = template.splay.or(block.duration("splay"));
    block.unused("reload_signal", "a command is run anew for each change");
    for key in ["kill_signal", "kill_timeout"] {
        block.unused(key, "a command that passes its timeout is killed");
    }
}

fn change_script(block: &Section) -> Option<Command> {
    let timeout = block.parsed("timeout", words::limit).unwrap_or(Some(NOMAD_SCRIPT_TIMEOUT));
    let args = block.list("args", words::plain);
    if block.switch("fail_on_error") == Some(true) {
        block.unused("fail_on_error", "a command that fails is retried, and the task runs on");
    }
    Some(Command { timeout, ..Command::new([vec![block.text("command")?], args].concat()) })
}

/// `settle`, or the older tools' `wait`. They differ only in the default for the maximum.
fn settle(block: &Section) -> Option<Window> {
    let window = |key, factor| {
        let read = |window: &Section| {
            let (min, max) = (window.duration("min"), window.duration("max"));
            if window.switch("enabled") == Some(false) {
                return Some(Window { min: Duration::ZERO, max: Duration::ZERO });
            }
            min.or(max)?;
            let between = words::window_between(min.unwrap_or_default(), max, factor);
            between.map_err(|cause| window.refuse("max", &cause)).ok()
        };
        block.block_or_text(key, read, |text| words::window(text, factor))
    };
    let (settle, wait) = (window("settle", 10), window("wait", 4));
    if block.latest("settle", "wait") == "wait" { wait } else { settle }
}
