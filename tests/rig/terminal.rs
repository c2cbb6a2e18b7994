//! A terminal for the live view.

use anyhow::{Result, ensure};

use super::{Rig, only_on_host, stdout, wait_until};

/// An 80 by 24 terminal on a tmux server of the test's own.
pub struct Terminal<'a>(&'a Rig);

impl<'a> Terminal<'a> {
    pub fn running(rig: &'a Rig, command: &str) -> Result<Self> {
        only_on_host()?;
        let terminal = Self(rig);
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            &format!("{command}; echo ended with $?; stty -a; sleep 600"),
        ])?;
        Ok(terminal)
    }

    pub fn tmux(&self, arguments: &[&str]) -> Result<String> {
        stdout(
            self.0
                .command("tmux")
                .args(["-u", "-f", "/dev/null", "-S"])
                .arg(self.0.path("tmux"))
                .args(arguments),
        )
    }

    /// Waits for the screen, with its history and colours, to pass `test`.
    pub fn until(&self, test: impl Fn(&str) -> bool) -> Result<String> {
        wait_until(|| {
            let screen = self.tmux(&["capture-pane", "-p", "-J", "-S", "-"])?;
            ensure!(test(&screen), "the screen is:\n{screen}");
            Ok(screen)
        })
    }

    pub fn after(&self, keys: &[&str], expected: &str) -> Result<String> {
        self.tmux(&[&["send-keys"], keys].concat())?;
        self.until(|screen| screen.contains(expected))
    }

    pub fn has_colour(&self) -> Result<bool> {
        let screen = self.tmux(&["capture-pane", "-p", "-e"])?;
        Ok(screen.contains("[38;") || screen.contains("[33m"))
    }

    pub fn is_restored(&self) -> Result<()> {
        self.until(|screen| {
            screen.contains("WHO HAMMERS")
                && screen.contains("ended with 0")
                && screen.contains(" icanon")
        })?;
        ensure!(self.tmux(&["display", "-p", "#{alternate_on}#{cursor_flag}"])? == "01\n");
        Ok(())
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]);
    }
}
