//! SSH, for the providers that set machines up themselves.

mod connection;
mod key;
mod shell;
mod step;

pub use connection::{Connection, PORT, PasswordLogin, Target};
pub use key::{key_file, private_key};
pub use shell::Shell;
pub use step::Step;
