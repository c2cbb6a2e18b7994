//! A client of the taskstats generic netlink family (`Documentation/accounting/taskstats.rst`).

use std::os::fd::{AsRawFd, OwnedFd};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket},
};

const HEADERS: usize = 20;

pub struct Taskstats {
    socket: OwnedFd,
    family: u16,
}

impl Taskstats {
    /// Looks the family up, which needs no privileges.
    pub fn connect() -> nix::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC;
        let socket =
            socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkGeneric)?;
        let controller = Self { socket, family: libc::GENL_ID_CTRL as u16 };
        let (command, by_name) =
            (libc::CTRL_CMD_GETFAMILY as u8, libc::CTRL_ATTR_FAMILY_NAME as u16);
        // The reply lists the name first and the id second.
        let reply = controller.exchange(command, by_name, b"TASKSTATS\0\0\0")?;
        let id = &reply[HEADERS + 16..];
        if id[2..4] != (libc::CTRL_ATTR_FAMILY_ID as u16).to_ne_bytes() {
            return Err(Errno::EPROTO);
        }
        Ok(Self { family: u16::from_ne_bytes([id[4], id[5]]), ..controller })
    }

    pub fn family(&self) -> u16 {
        self.family
    }

    /// Asks for a thread's statistics, which needs CAP_NET_ADMIN, and returns its CPU time in ns.
    pub fn thread_runtime_ns(&self, tid: u32) -> nix::Result<u64> {
        const GET: u8 = 1;
        const BY_PID: u16 = 1;
        // An attribute nests the PID and then `struct taskstats`, which has `ac_utime` and
        // `ac_stime` in microseconds.
        const TIMES: usize = HEADERS + 16 + 152;
        let reply = self.exchange(GET, BY_PID, &tid.to_ne_bytes())?;
        let (times, _) = reply[TIMES..TIMES + 16].as_chunks();
        Ok(times.iter().map(|&microseconds| u64::from_ne_bytes(microseconds) * 1000).sum())
    }

    /// Sends a request with one attribute, whose length is a multiple of 4.
    fn exchange(&self, command: u8, attribute: u16, value: &[u8]) -> nix::Result<[u8; 1024]> {
        let attribute_bytes = 4 + value.len();
        let request = [
            &((HEADERS + attribute_bytes) as u32).to_ne_bytes()[..],
            &self.family.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            &[command, 1, 0, 0],
            &(attribute_bytes as u16).to_ne_bytes(),
            &attribute.to_ne_bytes(),
            value,
        ];
        send(self.socket.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
        let mut reply = [0; 1024];
        recv(self.socket.as_raw_fd(), &mut reply, MsgFlags::empty())?;
        if reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes() {
            return Err(Errno::from_raw(-i32::from_ne_bytes([
                reply[16], reply[17], reply[18], reply[19],
            ])));
        }
        Ok(reply)
    }
}
