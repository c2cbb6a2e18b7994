//! Writes a file safely as root: replaced in one step, owned by the invoking user, and never through
//! a link that somebody else made.

use std::{
    ffi::OsString,
    fs::File,
    io::BufWriter,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat, renameat},
    sys::stat::{Mode, fchmod, fstat, fstatat},
    unistd::{Uid, UnlinkatFlags, fchown, unlinkat},
};

use crate::os::invoker::Invoker;

/// As in the kernel.
const MOST_LINKS: u32 = 40;

pub struct Destination {
    /// Held from the check to the write, so that the path cannot be changed in between.
    directory: OwnedFd,
    name: OsString,
    invoker: Option<Invoker>,
}

impl Destination {
    /// Checks that the file can be written, and changes nothing.
    pub fn open(path: &Path) -> Result<Self> {
        let invoker = Invoker::from_environment()?;
        let (directory, name) = resolve(path, invoker)?;
        let destination = Self { directory, name, invoker };
        let (_, temporary) = destination.create_temporary()?;
        destination.remove(&temporary)?;
        Ok(destination)
    }

    pub fn write(&self, contents: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
        let (file, temporary) = self.create_temporary()?;
        let fill = || {
            if let Ok(old) =
                fstatat(&self.directory, self.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW)
                && old.st_mode & libc::S_IFMT == libc::S_IFREG
                && is_trusted(self.invoker, old.st_uid.into())
            {
                fchmod(&file, Mode::from_bits_truncate(old.st_mode & 0o666))?;
            }
            if let Some(Invoker { uid, gid }) = self.invoker {
                match fchown(&file, Some(uid), Some(gid)) {
                    // Some filesystems have no owners, and the recording matters more.
                    Ok(()) | Err(Errno::EPERM | Errno::EOPNOTSUPP) => {}
                    Err(error) => return Err(error).context("cannot give it to the invoking user"),
                }
            }
            let mut out = BufWriter::with_capacity(1 << 16, file);
            contents(&mut out)?;
            out.into_inner().map_err(|error| error.into_error())?.sync_all()?;
            Ok(renameat(&self.directory, &temporary, &self.directory, self.name.as_os_str())?)
        };
        fill().inspect_err(|_| drop(self.remove(&temporary)))
    }

    fn create_temporary(&self) -> Result<(File, PathBuf)> {
        let name = PathBuf::from(format!(".tracer-{:016x}.tmp", fastrand::u64(..)));
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(&self.directory, &name, flags, Mode::from_bits_truncate(0o666));
        Ok((
            file.map_err(std::io::Error::from)
                .context("choose a directory that you can write to")?
                .into(),
            name,
        ))
    }

    fn remove(&self, name: &Path) -> Result<()> {
        Ok(unlinkat(&self.directory, name, UnlinkatFlags::NoRemoveDir)?)
    }
}

fn is_trusted(invoker: Option<Invoker>, owner: Uid) -> bool {
    owner.is_root()
        || owner == Uid::effective()
        || invoker.is_some_and(|invoker| invoker.uid == owner)
}

/// Follows `path` one component at a time, to its directory and its last name.
fn resolve(path: &Path, invoker: Option<Invoker>) -> Result<(OwnedFd, OsString)> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut directory = openat(AT_FDCWD, ".", flags, Mode::empty())?;
    let mut remaining = backwards(path);
    let mut links = 0;
    while let Some(name) = remaining.pop() {
        let shown = Path::new(&name).display().to_string();
        let entry = match openat(&directory, name.as_os_str(), flags, Mode::empty()) {
            Err(Errno::ENOENT) if remaining.is_empty() => return Ok((directory, name)),
            Err(Errno::ENOENT) => bail!("there is no directory {shown}: create it first"),
            entry => entry.map_err(std::io::Error::from)?,
        };
        let status = fstat(&entry)?;
        match status.st_mode & libc::S_IFMT {
            libc::S_IFLNK => {
                let owner = status.st_uid;
                ensure!(
                    is_trusted(invoker, owner.into()),
                    "{shown} is a link made by another user ({owner}): give the real path"
                );
                links += 1;
                ensure!(links <= MOST_LINKS, "its links form a loop");
                remaining.extend(backwards(Path::new(&readlinkat(&entry, "")?)));
            }
            libc::S_IFREG if remaining.is_empty() => return Ok((directory, name)),
            _ => directory = entry,
        }
    }
    bail!("it is not a regular file: choose another name")
}
