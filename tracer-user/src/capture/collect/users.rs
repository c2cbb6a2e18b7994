//! The names of users.

use std::time::Duration;

use nix::unistd::User;

use super::lookups::Lookups;
use crate::recording::{Name, Row};

pub struct Users(Lookups<u32, Name>);

impl Default for Users {
    fn default() -> Self {
        Self(Lookups::new(|&uid| Some(User::from_uid(uid.into()).ok()??.name.into())))
    }
}

impl Users {
    /// Gives each row its user's name, if that is known within `timeout`.
    pub fn name(&mut self, rows: &mut [Row], timeout: Duration) {
        self.0.ask(rows.iter().filter_map(|row| row.who.origin.uid), timeout);
        for origin in rows.iter_mut().map(|row| &mut row.who.origin) {
            origin.user = origin.uid.and_then(|uid| self.0.answer(&uid).cloned());
        }
    }
}
