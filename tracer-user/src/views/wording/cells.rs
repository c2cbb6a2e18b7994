//! A column's value as people read it and sort it.

use super::{phrases, units};
use crate::recording::columns::Value;

pub fn text(value: &Value) -> String {
    match value {
        Value::Process(who) => phrases::process(who),
        Value::Name(name) => name.as_ref().map(ToString::to_string).unwrap_or_default(),
        Value::Word(word) => word.clone(),
        Value::Id(id) => id.map_or(units::UNKNOWN.into(), |id| id.to_string()),
        Value::Count(count) => count.map_or(units::UNKNOWN.into(), units::count),
        Value::Nanoseconds(ns) => units::time(*ns),
        Value::Cores(cores) => units::percent(*cores),
        Value::PerSecond(rate) => units::rate(*rate),
        Value::Bytes(bytes) => units::bytes(bytes.map(|bytes| bytes as f64)),
        Value::Memory(memory) => units::memory(*memory),
        Value::Buckets(values) => units::counted(values.buckets().len() as u64, "bucket"),
        Value::Estimate(value) => units::mark_estimate(text(value), true),
    }
}

/// What a cell sorts by.
pub enum Sort {
    Text,
    /// `None` is unknown.
    Number(Option<f64>),
}

pub fn sort(value: &Value) -> Sort {
    match *value {
        Value::Process(_) | Value::Name(_) | Value::Word(_) | Value::Buckets(_) => Sort::Text,
        Value::Id(whole)
        | Value::Count(whole)
        | Value::Nanoseconds(whole)
        | Value::Bytes(whole) => Sort::Number(whole.map(|whole| whole as f64)),
        Value::Cores(number) | Value::PerSecond(number) => Sort::Number(Some(number)),
        Value::Memory(memory) => Sort::Number(memory.map(|memory| memory.bytes)),
        Value::Estimate(ref value) => sort(value),
    }
}
