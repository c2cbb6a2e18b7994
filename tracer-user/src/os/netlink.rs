//! The simplest request that reads the kernel's network state.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, send, socket};

/// Asks for the loopback interface, and gives the socket on which the answer waits.
pub fn ask_for_loopback() -> nix::Result<OwnedFd> {
    let socket = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let kind_and_flags = u32::from(libc::RTM_GETLINK) | (libc::NLM_F_REQUEST as u32) << 16;
    // A `struct nlmsghdr`, and a `struct ifinfomsg` with the index 1.
    let request = [32, kind_and_flags, 0, 0, 0, 1, 0, 0].map(u32::to_le_bytes).concat();
    send(socket.as_raw_fd(), &request, MsgFlags::empty()).map(|_| socket)
}
