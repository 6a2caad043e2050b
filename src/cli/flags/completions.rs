//! Completion scripts, for the commands and flags that the help shows.

use clap::{Arg, Command, builder::PossibleValuesParser};

use super::grammar;
use crate::providers::DRIVERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Shell {
    pub fn completions(self) -> String {
        let generator = match self {
            Self::Bash => clap_complete::Shell::Bash,
            Self::Zsh => clap_complete::Shell::Zsh,
            Self::Fish => clap_complete::Shell::Fish,
        };
        let mut shown = without_hidden(&grammar()).version(env!("CARGO_PKG_VERSION"));
        let mut script = Vec::new();
        clap_complete::generate(generator, &mut shown, "mooring", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}

/// A copy of the command without hidden flags, such as the ignored ones of other CCMs. The
/// generators would offer those too.
fn without_hidden(command: &Command) -> Command {
    let flags = command.get_arguments().filter(|it| !it.is_hide_set());
    let commands = command.get_subcommands().filter(|it| !it.is_hide_set());
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .args(flags.map(|flag| with_choices(flag.clone().global(false))))
        .groups(command.get_groups().cloned())
        .subcommands(commands.map(without_hidden))
}

fn with_choices(flag: Arg) -> Arg {
    if flag.get_id() != "cloud_provider" {
        return flag;
    }
    let names = DRIVERS.iter().map(|driver| driver.capabilities.name);
    flag.value_parser(PossibleValuesParser::new(names))
}
