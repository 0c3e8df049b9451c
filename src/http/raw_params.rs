//! Reads parameters from a query and a body into the route's own struct.
//!
//! Every source comes down to pairs of text. The struct's fields say which names the route takes
//! and what each must parse as. axum's `Query`, `Form` and `Json` read one source each, go by
//! `Content-Type`, and do not name the fix in their errors.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IntoDeserializer, Visitor},
};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::lock::{Invalid, Key};

/// More than any route takes. It keeps the search for duplicates short.
const MAX_NAMES: usize = 32;

/// The names and values that a request gave.
#[derive(Debug, Default)]
pub struct RawParams<'a>(SmallVec<[(Cow<'a, str>, Cow<'a, str>); 4]>);

impl<'a> RawParams<'a> {
    /// A body that starts with `{` is JSON, and any other is a form, whatever its `Content-Type`.
    pub fn gather(query: &'a str, body: &'a [u8]) -> Result<Self, Invalid> {
        let mut params = Self::default();
        params.add_form(query)?;
        let body = body_text(body)?;
        if body.starts_with('{') {
            params.add_json(body)?;
        } else {
            params.add_form(body)?;
        }
        Ok(params)
    }

    /// The members of one JSON object.
    pub(super) fn from_json(object: &'a str) -> Result<Self, Invalid> {
        let mut params = Self::default();
        params.add_json(object)?;
        Ok(params)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(other, _)| other == name)
    }

    /// Takes out one parameter.
    pub(super) fn take(&mut self, name: &str) -> Option<Cow<'a, str>> {
        let position = self.0.iter().position(|(other, _)| other == name)?;
        Some(self.0.remove(position).1)
    }

    /// Takes out `keys`, a JSON array.
    pub fn take_keys(&mut self) -> Result<Vec<Key>, Invalid> {
        let example = r#"a JSON array of keys, such as ["a","b"]"#;
        let Some(keys) = self.take("keys") else {
            return Err(Invalid(format!(
                "`keys` is missing; give {example}, or put one key in the path"
            )));
        };
        let keys: Vec<Text> = serde_json::from_str(&keys)
            .map_err(|_| Invalid(format!("`keys` must be {example}")))?;
        if keys.is_empty() {
            return Err(Invalid("`keys` is empty; name at least one key".into()));
        }
        let parse = |(index, Text(key)): (usize, &Text)| {
            key.parse()
                .map_err(|error| Invalid(format!("`keys[{index}]`: {error}")))
        };
        keys.iter().enumerate().map(parse).collect()
    }

    /// The route's parameters. A name that `T` has no field for is an error.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        T::deserialize(self)
    }

    fn add_form(&mut self, form: &'a str) -> Result<(), Invalid> {
        for pair in form.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name =
                decode(name).ok_or_else(|| Invalid("a parameter's name is not UTF-8".into()))?;
            let value = decode(value).ok_or_else(|| {
                Invalid(format!(
                    "{} is not UTF-8 once percent-decoded",
                    quoted(&name)
                ))
            })?;
            self.add(name, value)?;
        }
        Ok(())
    }

    fn add_json(&mut self, body: &'a str) -> Result<(), Invalid> {
        let malformed = |error| {
            Invalid(format!(
                "the body starts with `{{` but is not valid JSON: {error}"
            ))
        };
        let Members(members) = serde_json::from_str(body).map_err(malformed)?;
        for (Text(name), value) in members {
            let value = match value.get() {
                "null" => continue,
                text if text.starts_with('"') && !text.contains('\\') => {
                    text[1..text.len() - 1].into()
                }
                text if text.starts_with('"') => {
                    serde_json::from_str::<Text>(text).map_err(malformed)?.0
                }
                text if text.starts_with(['{', '['])
                    && !name.trim().eq_ignore_ascii_case("keys") =>
                {
                    return Err(Invalid(format!(
                        "{} cannot be an array or an object",
                        quoted(&name)
                    )));
                }
                text => text.into(),
            };
            self.add(name, value)?;
        }
        Ok(())
    }

    fn add(&mut self, mut name: Cow<'a, str>, value: Cow<'a, str>) -> Result<(), Invalid> {
        if name
            .bytes()
            .any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_whitespace())
        {
            name = name.trim().to_ascii_lowercase().into();
        }
        match self.0.iter().find(|(other, _)| *other == name) {
            Some((_, earlier)) if *earlier == value => {}
            Some(_) => {
                return Err(Invalid(format!(
                    "{} is given twice, with different values; give it once",
                    quoted(&name)
                )));
            }
            None if self.0.len() == MAX_NAMES => {
                return Err(Invalid(
                    "there are more parameters than any route takes".into(),
                ));
            }
            None => self.0.push((name, value)),
        }
        Ok(())
    }
}

/// A body, less the mark and the space that editors put round it.
pub fn body_text(body: &[u8]) -> Result<&str, Invalid> {
    let text = str::from_utf8(body)
        .map_err(|_| Invalid("the body is not UTF-8; save it as that".into()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_ascii())
}

/// Unlike the usual form decoder, it does not turn bad UTF-8 into U+FFFD, which would merge keys.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    if !text.bytes().any(|byte| matches!(byte, b'%' | b'+')) {
        return Some(text.into());
    }
    if text.contains('+') {
        let spaced = text.replace('+', " ");
        let decoded = percent_decode_str(&spaced).decode_utf8().ok()?;
        return Some(decoded.into_owned().into());
    }
    percent_decode_str(text).decode_utf8().ok()
}

/// A name, as an error shows it. It is cut short if it looks like a lease, which is a secret.
fn quoted(name: &str) -> String {
    match name.parse::<crate::lock::Lease>() {
        Ok(_) if name.contains(|c: char| c.is_ascii_digit()) => format!("`{name:.6}…`"),
        _ => format!("`{name:.40}`"),
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of a JSON object, duplicates and all.
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl de::Error for Invalid {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn missing_field(name: &'static str) -> Self {
        Self(format!(
            "`{name}` is missing; give it in the query or the body"
        ))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(format!("it is `{}`", expected.join("` or `")))
    }
}

impl<'de> Deserializer<'de> for &RawParams<'_> {
    type Error = Invalid;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        if let Some((name, _)) = self.0.iter().find(|(name, _)| !fields.contains(&&**name)) {
            let taken = if fields.is_empty() {
                "none".into()
            } else {
                format!("`{}`", fields.join("`, `"))
            };
            return Err(Invalid(format!(
                "{} is not a parameter of this route, which takes {taken}",
                quoted(name)
            )));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_map(de::value::MapDeserializer::new(
            self.0
                .iter()
                .map(|(name, text)| (&**name, Value { name, text })),
        ))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// One value, which parses as whatever its field asks for.
#[derive(Clone, Copy)]
struct Value<'a> {
    name: &'a str,
    text: &'a str,
}

impl Value<'_> {
    fn blame<T>(self, result: Result<T, Invalid>) -> Result<T, Invalid> {
        result.map_err(|error| Invalid(format!("`{}`: {error}", self.name)))
    }

    fn number<T: std::str::FromStr>(self) -> Result<T, Invalid> {
        self.blame(
            self.text
                .trim()
                .parse()
                .map_err(|_| Invalid("it must be a whole number, and in range".into())),
        )
    }
}

impl IntoDeserializer<'_, Invalid> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Invalid;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        // A lease that was kept in a file comes with a line end. It can hold no space of its own.
        let text = match self.name {
            "lease" => self.text.trim(),
            _ => self.text,
        };
        self.blame(visitor.visit_str(text))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        match self.text.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => self.blame(Err(Invalid("it is `true` or `false`".into()))),
        }
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_i32(self.number()?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_u32(self.number()?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_u64(self.number()?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        self.blame(visitor.visit_enum(self.text.trim().to_ascii_lowercase().into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u16 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
