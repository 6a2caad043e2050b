//! The command line, in Go's syntax, so that the arguments of other CCMs work as they are.

mod completions;
mod defaults;
mod definition;
mod reference;
#[cfg(test)]
mod tests;
mod topics;
mod upstream;
mod values;

use std::{ffi::OsString, process::ExitCode};

use clap::{
    Arg, ArgMatches, Args, FromArgMatches, Subcommand,
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
};

pub use definition::{Command, Drain, Flags, HostAction, Hosts, Output, Plan, Verify};
pub use reference::markdown_table;

pub struct Invocation {
    /// `None` runs the controllers.
    pub command: Option<Command>,
    pub flags: Flags,
    /// To be logged once logging is set up.
    pub warnings: Vec<String>,
}

enum Stop {
    /// Help or the version was asked for.
    Answer(Box<clap::Error>),
    Fault(String),
}

/// On `Err`, the help, the version or a one-line error has been printed.
pub fn parse() -> Result<Invocation, ExitCode> {
    let arguments = std::env::args_os().skip(1).collect();
    parse_from(arguments, |name| std::env::var(name).ok()).map_err(|stop| match stop {
        Stop::Answer(answer) => answer
            .print()
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Stop::Fault(line) => {
            eprintln!("error: {line}");
            ExitCode::FAILURE
        }
    })
}

fn parse_from(
    arguments: Vec<OsString>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Invocation, Stop> {
    let grammar = grammar();
    let arguments = without_empty_positionals(&grammar, arguments)?;
    let typed = read(&grammar, &arguments)?;

    let mut all = Vec::new();
    for flag in grammar.get_arguments().filter(|flag| !flag.is_hide_set()) {
        let variable = variable_of(flag);
        let value = environment(&variable).unwrap_or_default();
        if value.trim().is_empty() || was_given(&typed, flag.get_id().as_str()) {
            continue;
        }
        let argument = OsString::from(format!("--{}={}", long_name(flag), value.trim()));
        if let Err(Stop::Fault(line)) = read(&grammar, std::slice::from_ref(&argument)) {
            return Err(Stop::Fault(format!("{variable}: {line}")));
        }
        all.push(argument);
    }
    all.extend(arguments);

    let matches = read(&grammar, &all)?;
    let command = matches
        .subcommand()
        .map(|_| Command::from_arg_matches(&matches))
        .transpose()?;
    let mut flags = Flags::from_arg_matches(&matches)?;
    flags.settle(command.as_ref()).map_err(Stop::Fault)?;
    Ok(Invocation {
        command,
        flags,
        warnings: upstream::warnings(|name| was_given(&matches, name)),
    })
}

fn grammar() -> clap::Command {
    let ours = Flags::augment_args(clap::Command::new("mooring"));
    let shared = (ours.args(upstream::ignored_flags())).mut_args(|flag| flag.global(true));
    topics::share_flags(Command::augment_subcommands(shared))
        .version(env!("CARGO_PKG_VERSION"))
        .about("A Kubernetes cloud controller manager. With no command, it runs the controllers.")
        .long_about(None)
        .after_help(
            "Each flag can also be set by an environment variable: --cluster-name by MOORING_CLUSTER_NAME.",
        )
        .bin_name("mooring")
        .no_binary_name(true)
        .args_override_self(true)
}

fn read(grammar: &clap::Command, arguments: &[OsString]) -> Result<ArgMatches, Stop> {
    Ok(grammar.clone().try_get_matches_from(arguments)?)
}

/// Drops the empty arguments that templates leave behind, as Go does. It also reports a boolean's
/// value that lacks its `=`, which clap would call a stray word without naming the flag.
fn without_empty_positionals(
    grammar: &clap::Command,
    arguments: Vec<OsString>,
) -> Result<Vec<OsString>, Stop> {
    let mut kept = Vec::new();
    let mut bare_flag: Option<&Arg> = None;
    for argument in arguments {
        let text = argument.to_string_lossy();
        let boolean = bare_flag.filter(|flag| flag.is_require_equals_set());
        if let Some(name) = boolean.map(long_name)
            && values::boolean(&text).is_ok()
        {
            return Err(Stop::Fault(format!(
                "--{name} takes its value after '=': write --{name}={}",
                text.trim()
            )));
        }
        let is_value = bare_flag.is_some() && boolean.is_none();
        bare_flag = grammar
            .get_arguments()
            .find(|flag| text.strip_prefix("--") == flag.get_long() && text.starts_with("--"));
        if is_value || !argument.is_empty() {
            kept.push(argument);
        }
    }
    Ok(kept)
}

fn was_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

fn long_name(flag: &Arg) -> &str {
    flag.get_long().unwrap_or_default()
}

fn variable_of(flag: &Arg) -> String {
    format!("MOORING_{}", long_name(flag).replace('-', "_")).to_uppercase()
}

impl From<clap::Error> for Stop {
    fn from(mut error: clap::Error) -> Self {
        if matches!(
            error.kind(),
            ErrorKind::DisplayHelp | ErrorKind::DisplayVersion
        ) {
            return Self::Answer(error.into());
        }
        error.remove(ContextKind::Usage);
        let text = error.to_string();
        let words: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with("For more information"))
            .flat_map(str::split_whitespace)
            .skip_while(|word| *word == "error:")
            .map(|word| if word == "tip:" { "-" } else { word })
            .collect();
        Self::Fault(words.join(" "))
    }
}
