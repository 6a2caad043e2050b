//! SSH, for the providers that set machines up themselves.

mod connection;
mod handshake;
mod host_keys;
mod key;
mod shell;
mod step;
pub mod wildcard;

pub use connection::{Connection, PORT, PasswordLogin, Target};
pub use host_keys::{ALGORITHMS, Flaw, HostKeys, Unexpected, fingerprint};
pub use key::{key_file, private_key};
pub use shell::Shell;
pub use step::Step;
