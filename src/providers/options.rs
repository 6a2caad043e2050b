//! The flags that are for providers: those that they share, and each one's own.

use std::time::Duration;

use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

use super::DRIVERS;

#[derive(Clone, Debug, Args)]
pub struct Options {
    /// The percentage of a metered API's request limit that background checks may use
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=50))]
    pub sweep_share: u8,
    /// How long a deleted balancer's addresses are kept for its owner, on hosts and local
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::api::durations::grace_period)]
    pub address_reservation: Duration,
    #[command(flatten)]
    own: OwnFlags,
}

impl Options {
    /// The flags that a provider added with `Driver::flags`.
    pub fn own<T: FromArgMatches>(&self) -> Result<T, Error> {
        T::from_arg_matches(&self.own.0)
    }

    #[cfg(test)]
    pub fn parse(arguments: &[&str]) -> Self {
        let grammar = Self::augment_args(Command::new("test").no_binary_name(true));
        Self::from_arg_matches(&grammar.try_get_matches_from(arguments).unwrap()).unwrap()
    }
}

/// Every provider's flags are accepted and checked, whichever is in use.
#[derive(Clone, Debug)]
struct OwnFlags(ArgMatches);

impl Args for OwnFlags {
    fn augment_args(command: Command) -> Command {
        (DRIVERS.iter()).fold(command, |command, driver| (driver.flags)(command))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OwnFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}
