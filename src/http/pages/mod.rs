//! What a browser gets. None of it needs a token.

mod dashboard;
mod swagger;

pub use self::{dashboard::dashboard, swagger::swagger};
