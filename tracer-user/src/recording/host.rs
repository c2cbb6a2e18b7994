//! One machine's part of a recording.

use serde::{Deserialize, Serialize};

use super::{Bench, Name, Run};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    /// Each of these is in the order of the starts.
    pub runs: Vec<Run>,
    pub benches: Vec<Bench>,
}
