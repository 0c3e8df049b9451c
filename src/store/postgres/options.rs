//! The flags for PostgreSQL.

use std::path::PathBuf;

use super::schema::Schema;

/// The settings for PostgreSQL that its URL does not carry.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "PostgreSQL")]
pub struct PostgresOptions {
    /// The schema for latchd's tables. Nodes share locks only if they share it
    #[arg(
        long,
        env = "LATCHD_POSTGRES_SCHEMA",
        default_value = "latchd",
        value_name = "NAME"
    )]
    pub postgres_schema: Schema,
    /// A file with the password for PostgreSQL. It is read at each connect, so it can be rotated
    #[arg(long, env = "LATCHD_POSTGRES_PASSWORD_FILE", value_name = "FILE")]
    pub postgres_password_file: Option<PathBuf>,
}
