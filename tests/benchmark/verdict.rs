//! Prints a figure beside its target, and remembers a miss.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Result, ensure};

static MISSES: AtomicU32 = AtomicU32::new(0);

pub fn at_most(what: &str, figure: f64, target: f64, unit: &str) {
    let is_met = figure <= target;
    MISSES.fetch_add((!is_met).into(), Relaxed);
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("  {what:<48} {figure:>8.2} {unit:<3} target {target:>6.2}  {verdict}");
}

pub fn untargeted(what: &str, figure: f64, unit: &str) {
    println!("  {what:<48} {figure:>8.2} {unit}");
}

pub fn all_met() -> Result<()> {
    let misses = MISSES.load(Relaxed);
    ensure!(misses == 0, "targets missed: {misses}");
    Ok(())
}
