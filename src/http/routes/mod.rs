//! The API's handlers, a file for each operation. Their doc comments are the OpenAPI document.

mod acquire;
mod batch;
mod checks;
mod cursor;
mod errors;
mod events;
mod history;
mod inspect;
mod list;
mod probes;
mod release;
mod renew;
mod table;
mod topic;
mod whoami;

pub use self::table::{api, document, document_under};
