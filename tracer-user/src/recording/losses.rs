//! What a recording lacks, and what it holds less exactly than usual.

use std::{collections::BTreeMap, marker::PhantomData};

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use strum::{IntoStaticStr, VariantArray};

use super::Name;

pub trait Cause: Copy + VariantArray + Into<&'static str> + 'static {
    /// What a count of it counts: a noun in the singular, and the words after it.
    fn explanation(self) -> (&'static str, &'static str);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    NoThreadState,
    UnpairedEntry,
    SkippedProgram,
    UnresolvedPath,
    DamagedHistory,
}

impl Cause for Loss {
    fn explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::NoThreadState => ("call", "of threads for which the kernel had no memory"),
            Self::UnpairedEntry => ("call", "whose end was not seen"),
            Self::SkippedProgram => ("probe run", "that the kernel skipped"),
            Self::DamagedHistory => ("damaged piece", "of the history"),
            Self::UnresolvedPath => ("call", "on a path that could not be followed"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Approximation {
    SpilledCall,
    PartialPass,
    DroppedEvent,
    UntalliedCall,
    LateStall,
    DroppedSample,
    MissingFromHistogram,
    UnseenRing,
    UntimedCall,
    EstimatedCall,
}

impl Cause for Approximation {
    fn explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::SpilledCall => {
                ("call", "counted under \"other\", with no free slot (see --slots)")
            }
            Self::PartialPass => ("query", "seen only in part"),
            Self::DroppedEvent => ("event", "dropped, so some rows lack names or were not grouped"),
            Self::UntalliedCall => ("call", "missing from the lists of targets or of stalls"),
            Self::LateStall => {
                ("read", "began before the lock hooks were on, so stalls may be too low")
            }
            Self::DroppedSample => {
                ("stack sample", "dropped, or taken too near an exit to be named")
            }
            Self::UnseenRing => {
                ("thread", "used io_uring, whose reads the tracepoint engine cannot see")
            }
            Self::UntimedCall => ("call", "in hot loops counted exactly, with times from a sample"),
            Self::EstimatedCall => (
                "call",
                "estimated, because heavy file activity had opens, closes and stats sampled",
            ),
            Self::MissingFromHistogram => ("query", "counted but missing from a histogram"),
        }
    }
}

/// Counts by cause, saved with their total. A file may have causes that this release does not know.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Causes<C> {
    #[serde(default)]
    causes: BTreeMap<Name, u64>,
    #[serde(skip)]
    known: PhantomData<C>,
}

impl<C> Default for Causes<C> {
    fn default() -> Self {
        Self { causes: BTreeMap::new(), known: PhantomData }
    }
}

impl<C: Cause> Causes<C> {
    pub fn add(&mut self, cause: C, count: u64) {
        self.add_named(cause.into().into(), count);
    }

    fn add_named(&mut self, name: Name, count: u64) {
        if count != 0 {
            super::usage::increase(self.causes.entry(name).or_default(), count);
        }
    }

    pub fn of(&self, cause: C) -> u64 {
        self.causes.get(&cause.into().into()).copied().unwrap_or(0)
    }

    /// Each count that is not zero, with its [`Cause::explanation`].
    pub fn explained(&self) -> impl Iterator<Item = (u64, &'static str, String)> {
        self.causes.iter().filter(|(_, count)| **count != 0).map(|(name, &count)| {
            let known = C::VARIANTS.iter().find(|&&cause| cause.into() == name.raw());
            match known.map(|cause| cause.explanation()) {
                Some((noun, rest)) => (count, noun, rest.into()),
                None => (count, "case", format!("of the kind {name}")),
            }
        })
    }

    /// The count of every cause by its name, zeros included.
    pub fn by_name(&self) -> BTreeMap<Name, u64> {
        let known = C::VARIANTS.iter().map(|&cause| (cause.into().into(), 0));
        known.chain(self.causes.clone()).collect()
    }

    /// What has been added since it was `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut added = Self::default();
        for (name, count) in &self.causes {
            added.add_named(
                name.clone(),
                count.saturating_sub(*earlier.causes.get(name).unwrap_or(&0)),
            );
        }
        added
    }

    pub fn total(&self) -> u64 {
        self.causes.values().fold(0, |total, &count| total.saturating_add(count))
    }
}

impl<'a, C: Cause> std::iter::Sum<&'a Self> for Causes<C> {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts
            .flat_map(|part| &part.causes)
            .for_each(|(name, &count)| all.add_named(name.clone(), count));
        all
    }
}

impl<C: Cause> Serialize for Causes<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("total", &self.total())?;
        fields.serialize_entry("causes", &self.causes)?;
        fields.end()
    }
}
