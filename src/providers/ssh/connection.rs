//! A connection to a machine whose host key is checked, and logins over it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use russh::{
    ChannelMsg, MethodKind,
    client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Dialogue},
    keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg},
};
use tokio::time::timeout;

use super::{
    HostKeys, Shell, Unexpected,
    handshake::{Check, shake_hands},
};
use crate::providers::{Error, Result};

pub const PORT: u16 = 22;
const LOGIN_DEADLINE: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub struct Target<'a> {
    pub address: SocketAddr,
    pub user: &'a str,
    pub host_keys: HostKeys,
    /// The keep-alive interval. A few missed replies end the connection.
    pub heartbeat: Option<Duration>,
}

pub struct Connection {
    session: Handle<Check>,
    user: String,
    /// The fingerprint that the machine presented.
    pub host_key: String,
}

/// How sshd takes a password.
#[derive(Clone, Copy)]
pub enum PasswordLogin {
    Plain,
    /// Only as the answer to a prompt.
    Prompted,
}

pub struct Output {
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

impl Connection {
    /// Connects. If the host key is not an expected one, the connection ends before a login, and
    /// `unexpected` makes the error.
    pub async fn open(
        target: Target<'_>,
        unexpected: impl FnOnce(Unexpected) -> Error,
    ) -> Result<Self> {
        let (session, host_key) = shake_hands(&target, unexpected).await?;
        Ok(Self {
            session,
            user: target.user.into(),
            host_key,
        })
    }

    /// How the running sshd accepts passwords, if it does.
    pub async fn password_login(&mut self) -> Result<Option<PasswordLogin>> {
        let methods = match login(self.session.authenticate_none(&self.user)).await? {
            AuthResult::Success => return Ok(Some(PasswordLogin::Plain)),
            AuthResult::Failure {
                remaining_methods, ..
            } => remaining_methods,
        };
        let ways = [
            (MethodKind::Password, PasswordLogin::Plain),
            (MethodKind::KeyboardInteractive, PasswordLogin::Prompted),
        ];
        let offered = ways.into_iter().find(|(kind, _)| methods.contains(kind));
        Ok(offered.map(|(_, way)| way))
    }

    pub async fn accepts_key(&mut self, key: &Arc<PrivateKey>) -> Result<bool> {
        // For RSA, sshd can announce both hashes and accept only one. Other key types need no hash.
        let hashes: &[_] = match key.algorithm().is_rsa() {
            true => &[Some(HashAlg::Sha512), Some(HashAlg::Sha256)],
            false => &[None],
        };
        for hash in hashes {
            let key = PrivateKeyWithHashAlg::new(key.clone(), *hash);
            let attempt = self.session.authenticate_publickey(&self.user, key);
            if login(attempt).await?.success() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn accepts_password(&mut self, way: PasswordLogin, password: String) -> Result<bool> {
        match way {
            PasswordLogin::Plain => Ok(login(
                self.session.authenticate_password(&self.user, password),
            )
            .await?
            .success()),
            PasswordLogin::Prompted => {
                let dialogue = self.answer_prompt(password);
                connection_step(LOGIN_DEADLINE, "the SSH login", dialogue).await
            }
        }
    }

    /// Only the first prompt gets the password: a later one asks for a new one, or for a code.
    async fn answer_prompt(&mut self, password: String) -> Attempt<bool> {
        let (session, mut password) = (&mut self.session, Some(password));
        let mut reply = session
            .authenticate_keyboard_interactive_start(&self.user, None)
            .await?;
        while let Dialogue::InfoRequest { prompts, .. } = &reply {
            let answers = prompts.iter().map(|_| password.take().unwrap_or_default());
            reply = session
                .authenticate_keyboard_interactive_respond(answers.collect())
                .await?;
        }
        Ok(matches!(reply, Dialogue::Success))
    }

    /// For any user but root, this needs `sudo` with no password.
    pub async fn into_root_shell(self) -> Result<Shell> {
        let command = if self.user == "root" {
            "sh"
        } else {
            "sudo -n sh"
        };
        let opening = async {
            let channel = self.session.channel_open_session().await?;
            channel.exec(true, command).await?;
            Ok(channel)
        };
        let channel = connection_step(LOGIN_DEADLINE, "starting a shell", opening).await?;
        Ok(Shell::new(self, channel))
    }

    /// Runs a program. Each of `words` reaches it as one argument, whatever it holds.
    pub async fn run(&self, words: &[&str], input: &str) -> std::result::Result<Output, String> {
        let broken = |error| format!("the SSH connection broke: {error}");
        let mut channel = self.session.channel_open_session().await.map_err(broken)?;
        channel
            .exec(true, command_line(words))
            .await
            .map_err(broken)?;
        if !input.is_empty() {
            channel.data(input.as_bytes()).await.map_err(broken)?;
        }
        // A quick program may have closed the channel already.
        let _ = channel.eof().await;
        let (mut status, mut stdout, mut stderr) = (None, Vec::new(), Vec::new());
        let mut whole = false;
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } => stdout.extend_from_slice(&data),
                ChannelMsg::ExtendedData { data, .. } => stderr.extend_from_slice(&data),
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                ChannelMsg::Eof => whole = true,
                ChannelMsg::Failure => return Err("sshd refused to run it".into()),
                _ => {}
            }
            if stdout.len() + stderr.len() > MAX_OUTPUT_BYTES {
                return Err(format!(
                    "it printed more than {} MiB",
                    MAX_OUTPUT_BYTES >> 20
                ));
            }
        }
        Ok(Output {
            // The exit status can arrive before the end of the output.
            status: status
                .filter(|_| whole)
                .ok_or("the SSH connection was cut")?,
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        })
    }
}

type Attempt<T> = std::result::Result<T, russh::Error>;

async fn login(attempt: impl Future<Output = Attempt<AuthResult>>) -> Result<AuthResult> {
    match connection_step(LOGIN_DEADLINE, "the SSH login", attempt).await? {
        // The library reports a closed connection like this. A real refusal always names the
        // methods left to try.
        AuthResult::Failure {
            remaining_methods, ..
        } if remaining_methods.is_empty() => Err(Error::Busy(
            "the SSH connection closed during the login".into(),
        )),
        result => Ok(result),
    }
}

/// Runs a step of connecting, with a deadline. Any failure is `Busy`, since no command has run yet,
/// and the machine may just be starting.
pub(super) async fn connection_step<T>(
    deadline: Duration,
    what: &str,
    attempt: impl Future<Output = Attempt<T>>,
) -> Result<T> {
    match timeout(deadline, attempt).await {
        Ok(outcome) => outcome.map_err(|error| Error::Busy(format!("{what} failed: {error}"))),
        Err(_) => Err(Error::Busy(format!(
            "{what} got no answer within {} s",
            deadline.as_secs()
        ))),
    }
}

pub(super) fn command_line(words: &[&str]) -> String {
    let quoted = words
        .iter()
        .map(|word| format!("'{}'", word.replace('\'', r"'\''")));
    quoted.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_takes_each_word_as_it_is() {
        let word = "it's $(echo no) `echo no`; \\ \"\n*";
        let line = command_line(&["printf", "%s|", word, ""]);
        let output = std::process::Command::new("sh")
            .args(["-c", &line])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{word}||"));
    }
}
