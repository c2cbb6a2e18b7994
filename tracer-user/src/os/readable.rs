//! Waits for a descriptor to become readable.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use tokio::io::{Interest, unix::AsyncFd};

pub struct Readable(AsyncFd<OwnedFd>);

impl Readable {
    pub fn watch(descriptor: impl AsFd) -> io::Result<Self> {
        let copy = descriptor.as_fd().try_clone_to_owned()?;
        // SAFETY: the copy is owned, so it stays open and the same until it is dropped.
        Ok(Self(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?))
    }

    /// Returns once for each time that the kernel signals the descriptor.
    pub async fn signalled(&self) -> io::Result<()> {
        self.0.readable().await.map(|mut ready| ready.clear_ready())
    }
}
