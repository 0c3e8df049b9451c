//! Bearer tokens, their rights, and the file that lists them.

use std::{num::NonZeroU32, path::Path, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use toml::Spanned;

use super::failure::Failure;
use crate::{
    api::Code,
    lock::{Account, Key, MAX_PRIORITY, Priority},
    service::Quota,
};

/// What a token may do. Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Role {
    Read,
    Lock,
    Admin,
}

#[derive(Debug)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// Sorted, and none starts another.
    pub prefixes: Vec<String>,
    /// Only those of the auth file have one: any other is alone on its server, or its owner's.
    pub account: Option<Account>,
    pub quota: Quota,
    max_priority: Priority,
    /// Digests have one length, so comparing them shows nothing of a secret, not even its length.
    digest: Vec<u8>,
    revoked: CancellationToken,
}

/// The tokens that a server accepts.
#[derive(Debug, Default)]
pub struct Tokens(Vec<Arc<Token>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AuthFile {
    #[serde(default)]
    token: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Spanned<String>,
    secret: Spanned<String>,
    role: Spanned<String>,
    prefixes: Option<Spanned<Vec<String>>>,
    max_priority: Option<Spanned<i64>>,
    max_leases: Option<Spanned<i64>>,
    max_waiters: Option<Spanned<i64>>,
    max_streams: Option<Spanned<i64>>,
}

/// Where in the auth file something is wrong, in bytes, and what.
type Fault = (usize, String);

impl Entry {
    fn into_token(self) -> Result<Token, Fault> {
        let role = self.role.get_ref().trim().parse();
        let role = role.map_err(|_| fault(&self.role, "a role is `read`, `lock` or `admin`"))?;
        let prefixes = match self.prefixes {
            Some(none) if none.get_ref().is_empty() => {
                return Err(fault(
                    &none,
                    "`prefixes` is empty; name some, or leave it out for all keys",
                ));
            }
            Some(prefixes) => prefixes.into_inner(),
            None => vec![String::new()],
        };
        let secret =
            clean_secret(self.secret.get_ref()).map_err(|cause| fault(&self.secret, cause))?;
        let name = self.name.get_ref().trim();
        let number = NonZeroU32::new(crc32fast::hash(name.as_bytes())).unwrap_or(NonZeroU32::MIN);
        Ok(Token {
            account: Some(Account(number)),
            quota: Quota {
                leases: up_to(u32::MAX, "max_leases", self.max_leases)?,
                waiters: up_to(u32::MAX, "max_waiters", self.max_waiters)?,
                streams: up_to(u32::MAX, "max_streams", self.max_streams)?,
            },
            max_priority: up_to(MAX_PRIORITY, "max_priority", self.max_priority)?.unwrap_or(0),
            ..Token::new(name, secret, role, prefixes)
        })
    }
}

fn fault<T>(field: &Spanned<T>, cause: impl Into<String>) -> Fault {
    (field.span().start, cause.into())
}

fn up_to<T: TryFrom<i64> + Into<i64>>(
    most: T,
    name: &str,
    field: Option<Spanned<i64>>,
) -> Result<Option<T>, Fault> {
    let most: i64 = most.into();
    let check = |field: Spanned<i64>| {
        let number = Some(*field.get_ref()).filter(|number| (0..=most).contains(number));
        let number = number.and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| fault(&field, format!("`{name}` must be between 0 and {most}")))
    };
    field.map(check).transpose()
}

impl Token {
    /// A token with every right.
    pub fn admin(name: &str, secret: &str) -> Self {
        Self::new(name, secret, Role::Admin, vec![String::new()])
    }

    fn new(name: &str, secret: &str, role: Role, mut prefixes: Vec<String>) -> Self {
        prefixes.sort();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
        let digest = digest(&SHA256, secret.as_bytes()).as_ref().to_vec();
        Self {
            name: name.into(),
            role,
            prefixes,
            account: None,
            quota: Quota::default(),
            max_priority: 0,
            digest,
            revoked: CancellationToken::new(),
        }
    }

    /// Fails unless this token has `role` on every one of `keys`.
    pub fn allow(&self, role: Role, keys: &[Key]) -> Result<(), Failure> {
        if self.role < role {
            return Err(self.forbid(&format!(
                "has the role `{}`, and this needs `{role}`",
                self.role
            )));
        }
        match keys.iter().find(|key| !self.covers(key)) {
            Some(key) => Err(self.forbid(&format!(
                "covers only the prefixes {:?}, and not {key:?}",
                self.prefixes
            ))),
            None => Ok(()),
        }
    }

    /// Fails unless this token may queue at `priority`.
    pub fn allow_priority(&self, priority: Priority) -> Result<(), Failure> {
        if priority > self.max_priority && self.role < Role::Admin {
            let highest = self.max_priority;
            return Err(self.forbid(&format!(
                "has a `max_priority` of {highest}, and this needs {priority}"
            )));
        }
        Ok(())
    }

    /// The prefixes of the keys under `asked` that this token can see.
    pub fn visible(&self, asked: &str) -> Vec<String> {
        let narrower =
            |own: &String| match (own.starts_with(asked), asked.starts_with(own.as_str())) {
                (true, _) => Some(own.clone()),
                (_, true) => Some(asked.into()),
                _ => None,
            };
        self.prefixes.iter().filter_map(narrower).collect()
    }

    /// Resolves once a reload has removed or changed it.
    pub fn revoked(&self) -> impl Future<Output = ()> + use<> {
        self.revoked.clone().cancelled_owned()
    }

    fn covers(&self, key: &Key) -> bool {
        let mut prefixes = self.prefixes.iter();
        // With AVX-512, comparing an empty `String` takes hundreds of cycles, as it points at no page.
        prefixes.any(|prefix| prefix.is_empty() || key.starts_with(prefix.as_str()))
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name
            && self.role == other.role
            && self.prefixes == other.prefixes
            && self.max_priority == other.max_priority
            && self.quota == other.quota
            && self.digest == other.digest
    }

    fn forbid(&self, why: &str) -> Failure {
        Failure::new(
            Code::Forbidden,
            format!(
                "the token {:?} {why}; use one that has this right",
                self.name
            ),
        )
    }
}

impl Tokens {
    /// The `--token`, and those in the `--auth-file`. No error shows a secret.
    pub fn load(token: Option<&str>, file: Option<&Path>) -> Result<Self, String> {
        let mut tokens = Self::default();
        if let Some(secret) = token {
            let secret = clean_secret(secret).map_err(|cause| format!("`--token`: {cause}"))?;
            tokens.0.push(Arc::new(Token::admin("--token", secret)));
        }
        if let Some(path) = file {
            let text = std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            tokens.add_file(&text).map_err(|(offset, cause)| {
                let line = 1 + text
                    .bytes()
                    .take(offset)
                    .filter(|byte| *byte == b'\n')
                    .count();
                format!("{}, line {line}: {cause}", path.display())
            })?;
        }
        Ok(tokens)
    }

    fn add_file(&mut self, text: &str) -> Result<(), Fault> {
        let file: AuthFile = toml::from_str(text).map_err(|error| {
            // Such a message quotes the value, which may be a secret.
            let cause = match error.message().rsplit_once(", expected") {
                Some((found, wanted)) if found.starts_with("invalid") => {
                    format!("wrong type, expected{wanted}")
                }
                _ => error.message().into(),
            };
            (error.span().map_or(0, |span| span.start), cause)
        })?;
        if file.token.is_empty() {
            return Err((
                0,
                "there is no `[[token]]`; add one with a `name`, a `secret` and a `role`".into(),
            ));
        }
        for entry in file.token {
            let (name_at, secret_at) = (entry.name.span().start, entry.secret.span().start);
            let token = entry.into_token()?;
            if token.name.is_empty() || self.0.iter().any(|other| other.name == token.name) {
                return Err((name_at, "each token needs a name of its own".into()));
            }
            if let Some(other) = self.0.iter().find(|other| other.digest == token.digest) {
                let cause = format!(
                    "each token needs a secret of its own, and {:?} has this one",
                    other.name
                );
                return Err((secret_at, cause));
            }
            self.0.push(Arc::new(token));
        }
        Ok(())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Compares with every token, so that the time taken does not show which one matched.
    pub(super) fn find(&self, secret: &[u8]) -> Option<Arc<Token>> {
        let given = digest(&SHA256, secret);
        let matches = |token: &&Arc<Token>| bool::from(token.digest.ct_eq(given.as_ref()));
        self.0
            .iter()
            .filter(matches)
            .fold(None, |_, token| Some(token.clone()))
    }

    /// Takes the place of `self`. Unchanged tokens stay as they are, and keep their streams.
    pub(super) fn replace(&mut self, mut new: Self) {
        for old in &self.0 {
            match new.0.iter_mut().find(|token| token.is_same_as(old)) {
                Some(same) => *same = old.clone(),
                None => old.revoked.cancel(),
            }
        }
        *self = new;
    }
}

fn clean_secret(secret: &str) -> Result<&str, &'static str> {
    match secret.trim() {
        "" => Err("the secret is empty"),
        secret if !secret.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err("a secret must fit in an HTTP header: ASCII, with no spaces")
        }
        secret => Ok(secret),
    }
}
