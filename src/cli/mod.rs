//! The command line: flags, the controllers' process, and the subcommands.

mod check;
mod connect;
mod drain;
mod flags;
mod generate;
mod hosts;
mod manifests;
mod output;
mod plan;
mod prune;
mod run;
mod survey;
mod verify;

use std::process::ExitCode;

use self::flags::{Command, Invocation};
use crate::{api::crd, runtime::telemetry::Telemetry};

/// Runs the program with the process's arguments and environment.
pub fn main() -> ExitCode {
    let invocation = match flags::parse() {
        Ok(invocation) => invocation,
        Err(status) => return status,
    };
    execute(invocation).unwrap_or_else(|error| {
        eprintln!("error: {}", format!("{error:#}").replace('\n', " "));
        ExitCode::FAILURE
    })
}

fn execute(
    Invocation {
        command,
        flags,
        warnings,
    }: Invocation,
) -> anyhow::Result<ExitCode> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and builds without a C++ toolchain"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let _telemetry = Telemetry::start(flags.verbosity, flags.logging_format)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(async {
        match command {
            None => run::run(&flags, &warnings).await,
            Some(Command::Generate) => generate::run(),
            Some(Command::Crd) => {
                output::print_document(&serde_saphyr::to_string(&crd::definition())?)
            }
            Some(Command::Completions { shell }) => output::print_document(&shell.completions()),
            Some(Command::Plan(request)) => plan::run(&flags, &request).await,
            Some(Command::Drain(request)) => drain::run(&flags, &request).await,
            Some(Command::Hosts(request)) => hosts::run(&flags, &request).await,
            Some(Command::Verify(request)) => verify::run(&flags, &request).await,
            Some(Command::Prune { balancer, yes }) => prune::run(&flags, &balancer, yes).await,
            Some(Command::Check {
                paths,
                files,
                strict,
            }) => check::run(&flags, &[paths, files].concat(), strict),
        }
    });
    runtime.shutdown_background();
    status
}
