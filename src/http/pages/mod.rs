//! What a browser gets. None of it needs a token, and the pages get everything else from the public API.

mod files;
mod swagger;

pub use self::{files::files, swagger::swagger};
