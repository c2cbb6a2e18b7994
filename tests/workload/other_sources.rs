//! The steps that ask by netlink, stat, a write or a call that gives no CPU time.

use std::{
    ffi::CString,
    fs::File,
    io::{IoSliceMut, Read, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType},
    unistd,
};

use crate::action::{Action, action, syscall};

pub fn prepare(name: &str, argument: &str) -> Result<Action> {
    let path = CString::new(argument)?;
    let cwd = libc::AT_FDCWD;
    Ok(match name {
        "stat" => action(move |_| nix::sys::stat::stat(&*path)),
        "lstat" => action(move |_| nix::sys::stat::lstat(&*path)),
        "statx" => action(move |buffer| {
            syscall!(SYS_statx, cwd, path.as_ptr(), 0, 0x7ff, buffer.as_mut_ptr())
        }),
        "access" => action(move |_| unistd::access(&*path, unistd::AccessFlags::F_OK)),
        "fstat" => File::open(argument)
            .map(|file| action(move |_| file.metadata().and(Ok(nix::sys::stat::fstat(&file)?))))?,
        "write" | "writev" => {
            let (text, path) = argument.split_once(':').context("give TEXT:PATH")?;
            let (text, mut file, is_plain) =
                (text.to_owned(), File::options().write(true).open(path)?, name == "write");
            action(move |_| match is_plain {
                true => file.write(text.as_bytes()),
                false => file.write_vectored(&[std::io::IoSlice::new(text.as_bytes())]),
            })
        }
        "send-and-receive" => std::os::unix::net::UnixDatagram::pair().map(|(from, to)| {
            let none = MsgFlags::empty();
            action(move |buffer| {
                socket::send(from.as_raw_fd(), b".", none)
                    .and_then(|_| socket::recv(to.as_raw_fd(), buffer, none))
            })
        })?,
        "sysinfo" => action(|buffer| syscall!(SYS_sysinfo, buffer.as_mut_ptr())),
        "affinity" => argument.parse::<i32>().map(|pid| {
            action(move |buffer| syscall!(SYS_sched_getaffinity, pid, 512, buffer.as_mut_ptr()))
        })?,
        "mounts" => action(describe_first_mount),
        "map-query" => {
            // A `struct procmap_query` for the first mapping at or above address 0.
            let (maps, mut query) = (File::open(argument)?, [0u64; 13]);
            (query[0], query[1]) = (104, 0x10);
            action(move |_| {
                syscall!(SYS_ioctl, maps.as_raw_fd(), 0xc068_6611u32, query.as_mut_ptr())
            })
        }
        "bpf-iterator" => {
            let link = task_iterator()?;
            action(move |buffer| {
                anyhow::Ok(File::from(bpf(33, &[link.as_raw_fd() as u32, 0])?).read(buffer)?)
            })
        }
        "dump" => dump(argument)?,
        "link-events" => action(link_events),
        _ => bail!("no such action"),
    })
}

fn describe_first_mount(buffer: &mut [u8; 4096]) -> Result<()> {
    // A `struct mnt_id_req`, at first for the root. libc has no constants for listmount and statmount.
    let (mut request, mut first) = ([24, u64::MAX, 0], 0u64);
    // SAFETY: each pointer is to a live buffer of the size given.
    unsafe {
        Errno::result(libc::syscall(458, request.as_ptr(), &raw mut first, 1usize, 0))?;
        (request[1], request[2]) = (first, 1);
        Errno::result(libc::syscall(457, request.as_ptr(), buffer.as_mut_ptr(), buffer.len(), 0))?;
    }
    Ok(())
}

/// A command of the bpf syscall that gives a descriptor.
fn bpf(command: u32, attributes: &[u32]) -> Result<OwnedFd> {
    let descriptor = syscall!(SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// The link of an iterator over tasks that prints nothing.
fn task_iterator() -> Result<OwnedFd> {
    const TRACE_ITER: u32 = 28;
    let target = aya::Btf::from_sys_fs()?
        .id_by_type_name_kind("bpf_iter_task", aya_obj::btf::BtfKind::Func)?;
    let (return_zero, license) = ([0xb7u64, 0x95], c"GPL");
    let halves = |address: usize| [address as u32, (address >> 32) as u32];
    let mut load = [0; 28];
    (load[0], load[1], load[17], load[27]) = (26, 2, TRACE_ITER, target);
    load[2..4].copy_from_slice(&halves(return_zero.as_ptr() as usize));
    load[4..6].copy_from_slice(&halves(license.as_ptr() as usize));
    bpf(28, &[bpf(5, &load)?.as_raw_fd() as u32, 0, TRACE_ITER])
}

fn netlink(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::empty(), protocol)
}

/// A `struct nlmsghdr` and `payload`.
fn message(kind: u16, flags: i32, payload: &[u32]) -> Vec<u8> {
    let header = [
        16 + 4 * payload.len() as u32,
        u32::from(kind) | ((flags | libc::NLM_F_REQUEST) as u32) << 16,
        0,
        0,
    ];
    header.iter().chain(payload).flat_map(|word| word.to_le_bytes()).collect()
}

/// Each kind is sent and received by another pair of calls.
fn dump(kind: &str) -> Result<Action> {
    let (protocol, number, payload): (_, _, &[u32]) = match kind {
        "links" => (SockProtocol::NetlinkRoute, libc::RTM_GETLINK, &[0; 4]),
        "addresses" => (SockProtocol::NetlinkRoute, libc::RTM_GETADDR, &[0; 2]),
        "routes" => (SockProtocol::NetlinkRoute, libc::RTM_GETROUTE, &[0; 3]),
        "neighbours" => (SockProtocol::NetlinkRoute, libc::RTM_GETNEIGH, &[0; 3]),
        // An `inet_diag_req_v2` for TCP over IPv4, in any state.
        _ => (
            SockProtocol::NetlinkSockDiag,
            20,
            &[0x0602, u32::MAX, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        ),
    };
    let (socket, request) = (netlink(protocol)?, message(number, libc::NLM_F_DUMP, payload));
    let (descriptor, none) = (socket.as_raw_fd(), MsgFlags::empty());
    let receive_all = move |socket: &OwnedFd, buffer: &mut [u8]| -> Result<()> {
        loop {
            let length = match number {
                libc::RTM_GETLINK => {
                    socket::recvmsg::<()>(descriptor, &mut [IoSliceMut::new(buffer)], None, none)?
                        .bytes
                }
                libc::RTM_GETADDR => unistd::read(socket, buffer)?,
                _ => socket::recv(descriptor, buffer, none)?,
            };
            // The end is a message of 20 bytes. A kernel without the module refuses instead.
            let kind_at = |at: usize| i32::from(buffer[at + 4]);
            if kind_at(0) == libc::NLMSG_ERROR
                || (kind_at(length - 20) == libc::NLMSG_DONE && buffer[length - 20] == 20)
            {
                return Ok(());
            }
        }
    };
    let mut buffer = vec![0; 1 << 15];
    Ok(Box::new(move || {
        match number {
            libc::RTM_GETLINK => socket::sendmsg::<()>(
                descriptor,
                &[std::io::IoSlice::new(&request)],
                &[],
                none,
                None,
            )?,
            libc::RTM_GETADDR => unistd::write(&socket, &request)?,
            _ => socket::send(descriptor, &request, none)?,
        };
        // As in Go, where a goroutine can move between the two.
        match number {
            libc::RTM_GETROUTE => std::thread::scope(|scope| {
                scope.spawn(|| receive_all(&socket, &mut buffer)).join().expect("no panic")
            }),
            _ => receive_all(&socket, &mut buffer),
        }
    }))
}

/// In a network namespace of its own: one query, a receive that finds nothing, an event, and a change with its answer.
fn link_events(buffer: &mut [u8; 4096]) -> Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?;
    let (watcher, changer) =
        (tracer::os::netlink::ask_for_loopback()?, netlink(SockProtocol::NetlinkRoute)?);
    let (descriptor, none) = (watcher.as_raw_fd(), MsgFlags::empty());
    let port = socket::getsockname::<NetlinkAddr>(descriptor)?.pid();
    socket::bind(descriptor, &NetlinkAddr::new(port, libc::RTMGRP_LINK as u32))?;
    socket::recv(descriptor, buffer, none)?;
    ensure!(socket::recv(descriptor, buffer, MsgFlags::MSG_DONTWAIT).is_err());
    let bring_up = message(libc::RTM_NEWLINK, libc::NLM_F_ACK, &[0, 1, 1, 1]);
    for sender in [changer.as_raw_fd(), descriptor] {
        socket::send(sender, &bring_up, none)?;
        socket::recv(descriptor, buffer, none)?;
    }
    Ok(())
}
