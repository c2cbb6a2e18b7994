//! The live view's colours, which `NO_COLOR` turns off.

use ratatui::style::{Color, Style};

fn colour(colour: Color) -> Style {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_plain { Style::new() } else { Style::new().fg(colour) }
}

pub fn alarm() -> Style {
    colour(Color::Yellow).bold()
}

pub fn advice() -> Style {
    colour(Color::Green)
}
