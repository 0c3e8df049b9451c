//! A node's definite answer.

use bytes::Bytes;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;

use super::{clock::Moment, error::Error};

pub struct Reply<Body = Bytes> {
    pub status: StatusCode,
    pub body: Body,
    /// When the try that it answers was sent.
    pub sent: Moment,
    /// An earlier try may have been carried out.
    pub repeated: bool,
}

impl Reply {
    /// Turns a refusal into an error.
    pub fn check(&self) -> Result<(), Error> {
        if self.status.is_success() {
            Ok(())
        } else {
            Err(self.refusal())
        }
    }

    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.check()?;
        self.decode()
    }

    /// The error that the body describes.
    pub fn refusal(&self) -> Error {
        match self.decode() {
            Ok(problem) => Error::Refused(problem),
            Err(unreadable) => unreadable,
        }
    }

    fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // As text, so that its UTF-8 is checked once, and not string by string.
        let text = str::from_utf8(&self.body).unwrap_or_default();
        serde_json::from_str(text).map_err(|_| Error::Unavailable {
            cause: not_from_latchd(self.status),
            code: None,
        })
    }
}

pub fn not_from_latchd(status: StatusCode) -> String {
    format!("{status}, and not from latchd")
}
