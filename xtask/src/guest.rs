//! Boots a Debian kernel under software emulation, and runs one command in it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{console, console::Console, kernel::Kernel, setup};

const VERDICT: &str = "guest exit status: ";
const TIME_LIMIT: &str = "40m";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum System {
    /// busybox, on two CPUs.
    Bare,
    /// The same on one CPU, whose clock counts a nanosecond for each instruction, so that costs
    /// repeat exactly.
    Counted,
    /// Debian's essentials, with systemd as init.
    Systemd,
}

pub struct Guest<'a> {
    pub kernel: Kernel,
    pub system: System,
    /// Copied to `/usr/bin`, with the libraries that they need.
    pub programs: &'a [PathBuf],
    /// Directories, each copied from the first path to the second, with the libraries that theirs need.
    pub trees: &'a [(PathBuf, PathBuf)],
    /// A shell command.
    pub command: &'a str,
}

impl Guest<'_> {
    /// Shows the console as it comes, and fails unless the command succeeds.
    pub fn run(&self, shell: &Shell) -> Result<()> {
        let (kernel, busybox) = self.kernel.prepare(shell)?;
        let scratch = shell.create_temp_dir()?;
        let initramfs = self.initramfs(shell, &busybox, scratch.path())?;
        let machine = self.kernel.architecture().machine();
        let qemu = cmd!(shell, "timeout --foreground {TIME_LIMIT} qemu-system-{machine} -kernel {kernel} -initrd {initramfs}")
            // With a thread for each CPU, QEMU can run a stale copy of code that the kernel is patching.
            .args(["-accel", "tcg,thread=single", "-m", "2048", "-nographic", "-nic", "none", "-no-reboot"])
            .args(self.kernel.machine(self.system == System::Counted))
            .args(if self.system == System::Counted { ["-icount", "shift=0,sleep=off"] } else { ["-smp", "2"] });
        let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let name = format!(
            "{}{}",
            self.kernel,
            if self.system == System::Counted { " counted" } else { "" }
        );
        let (mut console, mut status, mut is_booted) = (Console::new(&name), None, false);
        for line in console::lines(qemu.stdout.take().context("no console")?) {
            let line = line?;
            // The firmware's output would clear the terminal.
            is_booted |= !line.contains('\x1b') && line.contains("Linux");
            match line.strip_prefix(VERDICT) {
                Some(code) => status = Some(code.to_owned()),
                None if is_booted => console.show(line),
                None => {}
            }
        }
        qemu.wait()?;
        match status.as_deref() {
            Some("0") => Ok(()),
            Some(status) => Err(console.failure(&format!("failed with status {status}"))),
            None => Err(console.failure("stopped without a verdict")),
        }
    }

    fn initramfs(&self, shell: &Shell, busybox: &Path, scratch: &Path) -> Result<PathBuf> {
        let root = scratch.join("root");
        if self.system == System::Systemd {
            let debian = setup::debian_root(shell, &["systemd"])?;
            cmd!(shell, "cp -a {debian} {root}").quiet().run()?;
        }
        let install = |from: &Path, to: &Path| -> Result<()> {
            let to = root.join(to.strip_prefix("/")?);
            fs::create_dir_all(to.parent().context("no directory")?)?;
            fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
            Ok(())
        };
        install(busybox, Path::new("/bin/busybox"))?;
        let mut linked = self.programs.to_vec();
        for program in self.programs {
            install(program, &Path::new("/usr/bin").join(program.file_name().context("no name")?))?;
        }
        for (from, to) in self.trees {
            let to = root.join(to.strip_prefix("/")?);
            shell.create_dir(&to)?;
            cmd!(shell, "cp -aT {from} {to}").quiet().run()?;
            let libraries = cmd!(shell, "find {from} -name *.so").quiet().read()?;
            linked.extend(libraries.lines().map(PathBuf::from));
        }
        let needed =
            cmd!(shell, "ldd {linked...}").quiet().ignore_status().ignore_stderr().read()?;
        let needed =
            needed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
        for library in needed.map(Path::new).collect::<BTreeSet<_>>() {
            install(library, library)?;
        }
        let init = match self.system {
            System::Bare | System::Counted => include_str!("guest-init.sh"),
            System::Systemd => include_str!("guest-systemd.sh"),
        };
        shell.write_file(root.join("init"), init)?;
        // The kernel has deferred work for some seconds after boot. In a counting guest, idle time is free.
        let boot_delay = if self.system == System::Counted { "sleep 30" } else { "" };
        let job = format!(
            "echo\nuname -srm\n{boot_delay}\n{}\necho \"{VERDICT}$?\"\nbusybox poweroff -f\n",
            self.command
        );
        shell.write_file(root.join("job"), job)?;
        let _inside = shell.push_dir(&root);
        let pack = "chmod 755 . init && find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs";
        cmd!(shell, "sh -ec {pack}").quiet().run()?;
        Ok(scratch.join("initramfs"))
    }
}
