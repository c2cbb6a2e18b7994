//! Recognises the netlink requests that read state, and their answers.

use tracer_ebpf::calls::Call;

use super::file::SOCKFS_MAGIC;
use crate::kernel::{config::offset, file::File, memory::Address};

/// A netlink socket's `struct sock`.
#[derive(Clone, Copy)]
pub struct Netlink(pub Address);

// From include/uapi/linux/netlink.h.
const ROUTE: u16 = 0;
const SOCK_DIAG: u16 = 4;
const GENERIC: u16 = 16;

impl Netlink {
    #[inline(always)]
    pub fn of(file: File) -> Option<Self> {
        const AF_NETLINK: u16 = 16;
        let sock = file.private_data().follow(offset!(socket_sock));
        (sock.read::<u16>(offset!(sock_family)) == AF_NETLINK
            && file.dentry().magic() == SOCKFS_MAGIC)
            .then_some(Self(sock))
    }

    /// The sender of a `struct sk_buff`.
    #[inline(always)]
    pub fn sender_of(message: Address) -> Self {
        Self(message.plus(offset!(buffer_control)).follow(offset!(netlink_sender)))
    }

    /// Null for one of the kernel's own.
    #[inline(always)]
    pub fn file(self) -> File {
        File(self.0.follow(offset!(sock_socket)).follow(offset!(socket_file)))
    }

    #[inline(always)]
    fn protocol(self) -> u16 {
        self.0.read(offset!(sock_protocol))
    }

    #[inline(always)]
    pub fn is_generic(self) -> bool {
        self.protocol() == GENERIC
    }

    /// The source of a message of type `kind`, if that reads state.
    #[inline(always)]
    pub fn source(self, kind: u16) -> Option<Call> {
        // From rtnetlink.h, where each object has four types from 16 on, and inet_diag.h and sock_diag.h.
        Some(match (self.protocol(), kind) {
            (ROUTE, 18) => Call::Links,
            (ROUTE, 22) => Call::Addresses,
            (ROUTE, 26) => Call::Routes,
            (ROUTE, 30) => Call::Neighbours,
            (ROUTE, 16..) if kind & 3 == 2 => Call::OtherRouting,
            (SOCK_DIAG, 18..=20) => Call::Sockets,
            _ => return None,
        })
    }

    /// Whether the next receive gets part of an answer. The kernel queues each part before the call
    /// that led to it returns, so a receive that would wait gets none. Events are sent to a group.
    #[inline(always)]
    pub fn has_answer_waiting(self) -> bool {
        let queue = self.0.plus(offset!(sock_received));
        let first = queue.follow(0);
        matches!(self.protocol(), ROUTE | SOCK_DIAG)
            && first != queue
            && first.plus(offset!(buffer_control)).read::<u32>(offset!(netlink_group)) == 0
    }
}
