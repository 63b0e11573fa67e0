//! The ways to write an env file.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EnvFormat {
    #[default]
    Dotenv,
    Sh,
    Systemd,
    Docker,
    Compose,
    Json,
}
