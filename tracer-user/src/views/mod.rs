//! Recordings for people to read.

pub mod layout;
pub mod live;
pub mod page;
pub mod sparkline;
pub mod text;
pub mod wording;
