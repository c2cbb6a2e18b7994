//! The steps that query. Each does its set-up once, and returns the part to repeat.

use std::{
    ffi::CString,
    fs::File,
    io::{IoSlice, IoSliceMut, Read, Seek},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::{OFlag, SpliceFFlags, openat, splice},
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::{socket, stat::Mode, uio},
    unistd,
};
use tracer::os::taskstats::Taskstats;

use crate::{
    action::{Action, action, read_all, syscall},
    compat, file_work, other_sources,
};

/// `<tid>` and `<parent>` in an argument stand for those ids.
pub fn prepare(name: &str, argument: &str) -> Result<Action> {
    let argument = argument.replace("<tid>", &unistd::gettid().to_string());
    let argument = argument.replace("<parent>", &unistd::getppid().to_string());
    if let Some(name) = name.strip_prefix("failing-") {
        let mut failing = prepare(name, &argument)?;
        return Ok(action(move |_| failing().err().context("it did not fail")));
    }
    if let Some(name) = name.strip_prefix("compat-") {
        return compat::prepare(name, &argument);
    }
    if let Some(name) = name.strip_prefix("kept-") {
        return on_kept_file(name, File::open(argument)?);
    }
    let path = PathBuf::from(&argument);
    let number = || argument.parse::<i32>();
    Ok(match name {
        "clock" => number().map(clock)?,
        "process-clock" => clock(!number()? << 3 | 2),
        "thread-clock" => clock(!number()? << 3 | 6),
        "gettimeofday" => action(|buffer| syscall!(SYS_gettimeofday, buffer.as_mut_ptr(), 0)),
        "getrusage" => number()
            .map(|who| action(move |buffer| syscall!(SYS_getrusage, who, buffer.as_mut_ptr())))?,
        "times" => action(|buffer| syscall!(SYS_times, buffer.as_mut_ptr())),
        "tracer-clock" => action(|_| anyhow::Ok(std::hint::black_box(tracer_clock::now_ns()))),
        "libc-thread-clock" => action(|_| nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now()),
        "forbid-perf" => action(|_| crate::clock_trials::kill_for_perf_events()),
        "forbid-opens" => action(|_| crate::clock_trials::kill_for_opens()),
        "spin" => number().map(|ms| action(move |_| crate::victims::spin(ms as u64)))?,
        "cached" => {
            let mut read_at = None::<std::time::Instant>;
            action(move |buffer| match read_at {
                Some(time) if time.elapsed() < Duration::from_secs(1) => Ok(0),
                _ => File::open(&path)?
                    .read(buffer)
                    .inspect(|_| read_at = Some(std::time::Instant::now())),
            })
        }
        "parallelism" => action(|_| std::thread::available_parallelism()),
        "scan" => action(move |buffer| scan(&path, buffer)),
        "tree" => file_work::prepare_tree(&path)?,
        "child-scan" => file_work::prepare_child_scan(argument.parse()?)?,
        "idle-child" => action(|_| file_work::spawn_idle_child()),
        "run" => file_work::prepare_command(argument),
        "getppid" => action(|_| syscall!(SYS_getppid)),
        "perf" => {
            let mut event = task_clock_event(number()?)?;
            action(move |buffer| event.read(&mut buffer[..8]))
        }
        "taskstats" | "taskstats-by-write" | "taskstats-by-sendmsg" => taskstats(name, number()?)?,

        "open" => action(move |_| File::open(&path)),
        "once" => action(move |buffer| File::open(&path)?.read(buffer)),
        "big-read" => action(move |_| File::open(&path)?.read(&mut vec![0; 65536])),
        "cat" => action(move |buffer| read_all(&File::open(&path)?, buffer)),
        "dribble" => action(move |buffer| read_all(&File::open(&path)?, &mut buffer[..1])),
        "empty-then-once" => action(move |buffer| {
            let file = File::open(&path)?;
            Ok::<_, anyhow::Error>(unistd::read(&file, &mut [])? + unistd::read(&file, buffer)?)
        }),
        // As a shell reads lines: a block at a time, and back to just after what it used.
        "in-overlapping-reads" => action(move |buffer| -> Result<()> {
            let mut file = File::open(&path)?;
            for used in 1.. {
                if file.read(buffer)? == 0 {
                    break;
                }
                file.seek(std::io::SeekFrom::Start(used))?;
            }
            Ok(())
        }),
        "sized-pread" => {
            let (length, path) = number_and_path(&argument)?;
            let (file, mut buffer) = (File::open(path)?, vec![1; length]);
            action(move |_| file.read_at(&mut buffer, 0))
        }
        "keep-many" => number_and_path(&argument)
            .map(|(count, path)| action(move |buffer| keep_many(count, &path, buffer)))?,
        "abandon" => {
            action(move |buffer| std::mem::ManuallyDrop::new(File::open(&path)?).read(buffer))
        }
        "dup" => action(move |buffer| {
            let copy = File::open(&path)?.try_clone()?;
            read_all(&copy, buffer)
        }),
        "relay" => action(move |buffer| {
            let mut file = File::open(&path)?;
            file.read_exact(&mut buffer[..1])?;
            std::thread::scope(|scope| {
                scope.spawn(|| read_all(&file, buffer)).join().expect("no panic")
            })
        }),
        "closed-elsewhere" => action(move |buffer| {
            let file = File::open(&path)?;
            read_all(&file, buffer).map(|()| std::thread::spawn(|| drop(file)).join())
        }),
        "close-range" => action(move |buffer| -> Result<_> {
            let file = std::mem::ManuallyDrop::new(File::open(&path)?);
            read_all(&file, buffer)?;
            Ok(syscall!(SYS_close_range, file.as_raw_fd(), file.as_raw_fd(), 0)?)
        }),
        "at" => {
            let (directory, name) = argument.split_once(':').context("give DIRECTORY:NAME")?;
            let (directory, name) = (File::open(directory)?, name.to_owned());
            action(move |buffer| {
                unistd::read(openat(&directory, &*name, OFlag::O_RDONLY, Mode::empty())?, buffer)
            })
        }
        "list" => action(move |buffer| -> Result<()> {
            let directory = File::open(&path)?;
            while syscall!(
                SYS_getdents64,
                directory.as_raw_fd(),
                buffer.as_mut_ptr(),
                buffer.len()
            )? > 0
            {}
            Ok(())
        }),
        "read-all" => action(move |buffer| read_tree(&path, buffer)),
        "readlink" => action(move |_| path.read_link()),

        "discard" => {
            File::create("/dev/null").map(|sink| action(move |_| unistd::write(&sink, b".")))?
        }
        "pipe" => unistd::pipe().map(echo)?,
        "socket" => std::os::unix::net::UnixStream::pair()
            .map(|(from, to)| echo((from.into(), to.into())))?,

        "stuck" => {
            let (milliseconds, path) = number_and_path(&argument)?;
            let delay = Duration::from_millis(milliseconds as u64);
            action(move |_| crate::victims::stuck_read(&path, delay))
        }
        "now" => action(|_| anyhow::Ok(std::hint::black_box(std::time::Instant::now()))),
        "deep" => action(move |buffer| ask_through_two_frames(&path, buffer)),
        "resident" => {
            number().map(|megabytes| action(move |_| make_resident(megabytes as usize)))?
        }
        "descriptor" => action(|_| File::open("/dev/null").map(std::mem::forget)),
        "idle-thread" => action(|_| {
            std::thread::Builder::new().stack_size(1 << 16).spawn(|| {
                loop {
                    std::thread::park()
                }
            })
        }),
        "become-nobody-with-bpf" => action(|_| become_nobody_with_bpf()),
        "pin" => number().map(|cpu| action(move |_| crate::clock_trials::pin(cpu as usize)))?,
        "cd" => action(move |_| std::env::set_current_dir(&path)),
        "mount" => private_mount(&argument)?,
        "name" => {
            CString::new(argument).map(|name| action(move |_| nix::sys::prctl::set_name(&name)))?
        }
        "sleep" => {
            let pause = Duration::from_millis(argument.parse()?);
            action(move |_| {
                std::thread::sleep(pause);
                anyhow::Ok(())
            })
        }
        _ => other_sources::prepare(name, &argument)?,
    })
}

fn number_and_path(argument: &str) -> Result<(usize, String)> {
    let (number, path) = argument.split_once(':').context("give NUMBER:PATH")?;
    Ok((number.parse()?, path.to_owned()))
}

/// Opens a file `count` times, and then reads each descriptor in each of three rounds.
fn keep_many(count: usize, path: &str, buffer: &mut [u8]) -> Result<()> {
    let limit = count as u64 + 64;
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, limit, limit)?;
    let files: Vec<_> = (0..count).map(|_| File::open(path)).collect::<Result<_, _>>()?;
    Ok(files
        .iter()
        .cycle()
        .take(3 * count)
        .try_for_each(|file| file.read_at(buffer, 0).map(drop))?)
}

/// Reads `file` of every process.
fn scan(file: &Path, buffer: &mut [u8]) -> Result<()> {
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes()[0].is_ascii_digit() {
            // It may have gone.
            let _ = File::open(entry.path().join(file)).and_then(|file| read_all(&file, buffer));
        }
    }
    Ok(())
}

fn clock(id: i32) -> Action {
    action(move |buffer| syscall!(SYS_clock_gettime, id, buffer.as_mut_ptr()))
}

#[inline(never)]
fn ask_through_two_frames(path: &Path, buffer: &mut [u8]) -> std::io::Result<()> {
    #[inline(never)]
    fn the_culprit(path: &Path, buffer: &mut [u8]) -> std::io::Result<()> {
        read_all(&File::open(path)?, buffer)
    }
    std::hint::black_box(the_culprit(path, buffer))
}

/// In small pages, each of which a walk of the page tables must visit.
fn make_resident(megabytes: usize) -> Result<()> {
    nix::sys::prctl::set_thp_disable(true)?;
    std::hint::black_box(vec![1u8; megabytes << 20].leak());
    Ok(())
}

fn become_nobody_with_bpf() -> Result<()> {
    use caps::{CapSet, Capability};
    let kept = [Capability::CAP_BPF, Capability::CAP_PERFMON].into();
    nix::sys::prctl::set_keepcaps(true)?;
    unistd::setuid(tracer_tests::rig::NOBODY.into())?;
    Ok([CapSet::Inheritable, CapSet::Permitted, CapSet::Ambient]
        .into_iter()
        .try_for_each(|set| caps::set(None, set, &kept))?)
}

fn echo((from, to): (OwnedFd, OwnedFd)) -> Action {
    action(move |buffer| unistd::write(&to, b".").and_then(|_| unistd::read(&from, buffer)))
}

fn on_kept_file(name: &str, mut file: File) -> Result<Action> {
    Ok(match name {
        "read" => action(move |buffer| file.read(&mut buffer[..1])),
        "pread" => action(move |buffer| file.read_at(buffer, 0)),
        "tail" => action(move |buffer| file.read(buffer)),
        "same-word" => action(move |buffer| file.read_at(&mut buffer[..8], 8)),
        "next-word" => {
            let mut offsets = (0..).step_by(8);
            action(move |buffer| file.read_at(&mut buffer[..8], offsets.next().unwrap_or(0)))
        }
        "rewind" => action(move |buffer| file.rewind().and_then(|()| read_all(&file, buffer))),
        "readv" => action(move |buffer| {
            file.rewind().and_then(|()| file.read_vectored(&mut [IoSliceMut::new(buffer)]))
        }),
        "preadv" => action(move |buffer| uio::preadv(&file, &mut [IoSliceMut::new(buffer)], 0)),
        "preadv2" => action(move |buffer| {
            syscall!(
                SYS_preadv2,
                file.as_raw_fd(),
                [IoSliceMut::new(buffer)].as_mut_ptr(),
                1,
                0usize,
                0usize,
                0
            )
        }),
        "sendfile" => {
            let sink = File::create("/dev/null")?;
            action(move |_| nix::sys::sendfile::sendfile(&sink, &file, Some(&mut 0), 1))
        }
        "uring" => {
            let mut ring = io_uring::IoUring::new(1)?;
            action(move |buffer| {
                let read = io_uring::opcode::Read::new(
                    io_uring::types::Fd(file.as_raw_fd()),
                    buffer.as_mut_ptr(),
                    4096,
                );
                // SAFETY: the buffer outlives the read, which is waited for.
                unsafe { ring.submission().push(&read.build()) }?;
                ring.submit_and_wait(1)?;
                ensure!(
                    ring.completion().next().is_some_and(|done| done.result() > 0),
                    "the read failed"
                );
                Ok(())
            })
        }
        "splice" => {
            let (from_pipe, to_pipe) = unistd::pipe()?;
            action(move |buffer| {
                splice(&file, Some(&mut 0), &to_pipe, None, 4096, SpliceFFlags::empty())?;
                unistd::read(&from_pipe, buffer)
            })
        }
        _ => bail!("no such way to read"),
    })
}

fn task_clock_event(pid: i32) -> Result<File> {
    // The first version of `struct perf_event_attr`: a software event, its size, the task clock.
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 0, 0, 0, 0, 0, 0];
    let descriptor = syscall!(SYS_perf_event_open, attributes.as_ptr(), pid, -1, -1, 0usize)?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }.into())
}

fn taskstats(name: &str, tid: i32) -> Result<Action> {
    let client = Taskstats::connect()?;
    if name == "taskstats" {
        return Ok(action(move |_| client.thread_runtime_ns(tid as u32)));
    }
    let words = [28, u32::from(client.family()) | 1 << 16, 0, 0, 0x101, 8 | 1 << 16, tid as u32];
    let request = words.map(u32::to_le_bytes).concat();
    let protocol = socket::SockProtocol::NetlinkGeneric;
    let netlink = socket::socket(
        socket::AddressFamily::Netlink,
        socket::SockType::Raw,
        socket::SockFlag::empty(),
        protocol,
    )?;
    let by_write = name == "taskstats-by-write";
    Ok(action(move |buffer| {
        if by_write {
            unistd::write(&netlink, &request)?;
        } else {
            socket::sendmsg::<()>(
                netlink.as_raw_fd(),
                &[IoSlice::new(&request)],
                &[],
                socket::MsgFlags::empty(),
                None,
            )?;
        }
        ensure!(unistd::read(&netlink, buffer)? > 100, "the reply is an error");
        Ok(())
    }))
}

/// `TYPE:DIRECTORY`, or `SOURCE:DIRECTORY` for a bind mount, in a mount namespace of its own.
fn private_mount(argument: &str) -> Result<Action> {
    let (source, directory) = argument.split_once(':').context("give TYPE:DIRECTORY")?;
    let (source, directory) = (source.to_owned(), directory.to_owned());
    let flags = if source.starts_with('/') { MsFlags::MS_BIND } else { MsFlags::empty() };
    Ok(action(move |_| {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )?;
        mount(Some(&*source), &*directory, Some(&*source), flags, None::<&str>)
    }))
}

/// Reads the start of every file below `directory` that can be read.
fn read_tree(directory: &Path, buffer: &mut [u8]) -> Result<()> {
    for entry in directory.read_dir()? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            read_tree(&path, buffer)?;
        } else if kind.is_file() {
            // A read of a file that only root may read can change a device.
            let is_public = path
                .metadata()
                .is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o004 != 0);
            is_public.then(|| File::open(&path)?.read(buffer));
        }
    }
    Ok(())
}
