//! What every step is made of.

use std::{fs::File, io::Read};

use anyhow::Result;

pub type Action = Box<dyn FnMut() -> Result<()>>;

/// Makes a syscall itself, where libc would use the vDSO or another call.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        // SAFETY: every pointer passed is to a live buffer that is large enough for the call.
        nix::errno::Errno::result(unsafe { libc::syscall(libc::$name $(, $argument)*) })
    };
}

pub fn action<T, E: Into<anyhow::Error>>(
    mut call: impl FnMut(&mut [u8; 4096]) -> Result<T, E> + 'static,
) -> Action {
    let mut buffer = [0; 4096];
    Box::new(move || call(&mut buffer).map(drop).map_err(Into::into))
}

pub fn read_all(mut file: &File, buffer: &mut [u8]) -> std::io::Result<()> {
    while file.read(buffer)? > 0 {}
    Ok(())
}

pub(crate) use syscall;
