//! Any value of a trace as short text. This works on JSON and not on the engine's types, so it
//! serves for lines of any release.

use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;
use verbatim_rdma::journal::Entry;
use verbatim_rdma::trace::printable;

/// The most characters of one line's text.
const LIMIT: usize = 2000;

pub(super) fn value(of: impl Serialize) -> Value {
    serde_json::to_value(of).unwrap_or_default()
}

/// `text`, safe to print and at most about `limit` characters long.
pub(super) fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// All of an entry, so that two that differ read differently.
pub(super) fn entry(entry: &Entry) -> String {
    let text = match entry {
        Entry::Input(input, Ok(answer)) => format!("{} -> {}", whole(input), whole(answer)),
        Entry::Input(input, Err(refusal)) => format!("{} -> refused: {refusal}", whole(input)),
        Entry::Action(ticket, action) => format!("action {ticket} {}", whole(action)),
        Entry::Event(event) => format!("event {}", whole(event)),
        other => format!("{other:?}"),
    };
    clip(&text, LIMIT)
}

pub(super) fn unknown(json: &str) -> String {
    let Ok(Value::Object(mut line)) = serde_json::from_str(json) else { return clip(json, LIMIT) };
    line.remove("n");
    clip(&whole(line), LIMIT)
}

pub(super) fn whole(of: impl Serialize) -> String {
    let mut text = String::new();
    spell(&value(of), &|_, _| true, &mut text);
    text
}

/// Without what is unset, and without the names of who it is about.
pub(super) fn brief(of: impl Serialize) -> String {
    let telling = |key: &str, value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty() && !is_name(text),
        Value::Array(items) => !items.is_empty(),
        _ => key != "id" || first_name(value).is_none(),
    };
    let mut text = String::new();
    spell(&value(of), &telling, &mut text);
    text
}

fn spell(value: &Value, shown: &dyn Fn(&str, &Value) -> bool, text: &mut String) {
    let fields = match value {
        Value::Object(fields) => fields,
        Value::String(word) => return text.push_str(word),
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(if index > 0 { ", " } else { "" });
                spell(item, shown, text);
            }
            return text.push(']');
        }
        other => return text.push_str(&other.to_string()),
    };
    let number = |key| fields.get(key).and_then(Value::as_u64);
    if let (2, Some(seconds), Some(nanos)) = (fields.len(), number("secs"), number("nanos")) {
        return text.push_str(&format!("{}s", seconds as f64 + (nanos / 1000) as f64 / 1e6));
    }
    let start = text.len();
    for (key, inner) in fields {
        let is_variant = key.starts_with(char::is_uppercase);
        if !is_variant && !shown(key, inner) {
            continue;
        }
        let mut rest = String::new();
        spell(inner, shown, &mut rest);
        let gap = if text.len() > start { " " } else { "" };
        let _ = match (is_variant, rest.is_empty(), rest.contains([' ', '='])) {
            (true, true, _) => write!(text, "{gap}{key}"),
            (true, false, _) => write!(text, "{gap}{key} {rest}"),
            (false, _, true) if !inner.is_array() => write!(text, "{gap}{key}=({rest})"),
            (false, ..) => write!(text, "{gap}{key}={rest}"),
        };
    }
}

/// Whether `text` is like `c0.1`, `a0.1` or `l0.1`.
fn is_name(text: &str) -> bool {
    let numbers = text.strip_prefix(['a', 'c', 'l']).and_then(|rest| rest.split_once('.'));
    numbers.is_some_and(|(slot, generation)| {
        [slot, generation].iter().all(|it| it.parse::<u32>().is_ok())
    })
}

/// The first connection, attempt or listener that `value` names, alone or in a ticket.
pub(super) fn first_name(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => text.split('/').next().filter(|name| is_name(name)),
        Value::Array(items) => items.iter().find_map(first_name),
        Value::Object(fields) => fields.values().find_map(first_name),
        _ => None,
    }
}

/// Private data or a payload, without its padding.
pub(super) fn quoted(bytes: &[u8]) -> String {
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    format!("\"{}\"", bytes[..end.min(LIMIT)].escape_ascii())
}
