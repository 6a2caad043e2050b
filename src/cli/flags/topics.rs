//! The headings of the help. Every command accepts every flag, but shows only those that it reads.

use clap::{Arg, Command};

pub const PROVIDER: &str = "Provider";
pub const CLUSTER: &str = "Cluster";
pub const BALANCERS: &str = "Balancers";
pub const CONTROLLERS: &str = "Controllers";
pub const LEADER_ELECTION: &str = "Leader election";
pub const LOGGING: &str = "Logging";

fn topics_of(command: &str) -> &'static [&'static str] {
    match command {
        "plan" | "prune" => &[PROVIDER, CLUSTER, BALANCERS, LOGGING],
        "check" => &[PROVIDER, BALANCERS],
        "verify" | "hosts" => &[PROVIDER, LOGGING],
        "drain" => &[CLUSTER, LOGGING],
        _ => &[],
    }
}

/// Gives each command its own copy of the shared flags, with the other topics hidden.
pub fn share_flags(grammar: Command) -> Command {
    let shared: Vec<Arg> = grammar.get_arguments().cloned().collect();
    grammar.mut_subcommands(|command| {
        let topics = topics_of(command.get_name());
        command.args(shared.iter().map(|flag| {
            let is_read = flag
                .get_help_heading()
                .is_some_and(|it| topics.contains(&it));
            flag.clone().hide(flag.is_hide_set() || !is_read)
        }))
    })
}
