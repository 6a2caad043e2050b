//! One shell for many commands, so that a machine that is asked often logs one login and one `sudo`.

use russh::{Channel, ChannelMsg, client::Msg};

use super::connection::{Connection, Output, command_line};
use crate::providers::one_line;

/// After a command that does not finish, the shell cannot be used again.
pub struct Shell {
    channel: Channel<Msg>,
    _connection: Connection,
}

impl Shell {
    pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

    pub(super) fn new(connection: Connection, channel: Channel<Msg>) -> Self {
        Self {
            channel,
            _connection: connection,
        }
    }

    /// As [`Connection::run`].
    pub async fn run(&mut self, words: &[&str], input: &str) -> Result<Output, String> {
        let end = format!("end-{:032x}", fastrand::u128(..));
        // If the shell has ended, what it printed says why.
        let _ = self
            .channel
            .data(script(words, input, &end).as_bytes())
            .await;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        while !stdout.ends_with(end.as_bytes()) || !stderr.ends_with(end.as_bytes()) {
            match self.channel.wait().await {
                Some(ChannelMsg::Data { data }) => stdout.extend_from_slice(&data),
                Some(ChannelMsg::ExtendedData { data, .. }) => stderr.extend_from_slice(&data),
                Some(ChannelMsg::Failure) => return Err("sshd refused to run a shell".into()),
                Some(_) => {}
                None if stderr.is_empty() => return Err("the SSH connection was cut".into()),
                None => return Err(one_line(&String::from_utf8_lossy(&stderr))),
            }
            if stdout.len() + stderr.len() > Self::MAX_OUTPUT_BYTES {
                return Err(format!(
                    "it printed more than {} MiB",
                    Self::MAX_OUTPUT_BYTES >> 20
                ));
            }
        }
        let [stdout, stderr] = [stdout, stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len() - end.len()]).into_owned());
        let (stdout, status) = stdout.rsplit_once(' ').unwrap_or_default();
        Ok(Output {
            status: status
                .parse()
                .map_err(|_| "its exit status is unreadable")?,
            stdout: stdout.into(),
            stderr,
        })
    }
}

/// The script is in braces, so that a shell that receives only part of it runs none of it.
fn script(words: &[&str], input: &str, end: &str) -> String {
    let (input, command) = (command_line(&[input]), command_line(words));
    format!("{{ printf %s {input} | {command}; printf ' %s{end}' $?; printf {end} >&2; }}\n")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use mooring_e2e::process::run;

    use super::*;

    #[tokio::test]
    async fn input_arrives_as_it_is_and_a_cut_script_runs_nothing() {
        let input = "it's ø $(echo no) %s \\n\n}\n";
        let whole = script(&["sh", "-c", "cat; exit 3"], input, "END");
        let output = run(Command::new("sh"), whole.as_bytes()).await;
        assert_eq!(
            (output.stdout, &*output.stderr),
            (format!("{input} 3END"), "END")
        );
        for length in 0..whole.len() - 1 {
            let output = run(Command::new("sh"), &whole.as_bytes()[..length]).await;
            assert_eq!(output.stdout, "", "{length}");
        }
    }
}
