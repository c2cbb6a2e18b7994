//! Tests that need only one workload's rows share one run of tracer, which is slow to start in a guest.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;

use crate::rig::{Cgroup, Rig, Skip, Traced};

pub type Prepare = (&'static str, fn(&Rig) -> Result<Case>);

type Check = dyn Fn(&Traced) -> Result<()>;

/// A workload, in whose steps `<cgroup>` stands for its cgroup, and a check of its rows.
pub struct Case {
    steps: String,
    check: Box<Check>,
}

impl Case {
    pub fn checked(steps: &str, check: impl Fn(&Traced) -> Result<()> + 'static) -> Result<Self> {
        Ok(Self { steps: steps.to_owned(), check: Box::new(check) })
    }

    pub fn exactly(steps: &str, rows: &'static str) -> Result<Self> {
        Self::checked(steps, move |traced| traced.is_exactly(rows))
    }
}

pub fn trials(cases: &'static [Prepare], engine: &'static str) -> Vec<Trial> {
    let outcomes = Arc::new(LazyLock::new(move || run(cases, engine)));
    let trial = |(index, &(name, _)): (usize, &Prepare)| {
        let outcomes = Arc::clone(&outcomes);
        crate::trial(name, engine, move || {
            let copy = |error: &anyhow::Error| match error.downcast_ref::<Skip>() {
                Some(Skip(reason)) => Skip(reason.clone()).into(),
                None => anyhow!("{error:#}"),
            };
            outcomes.as_ref().as_ref().map_err(copy)?[index].as_ref().map(drop).map_err(copy)
        })
    };
    cases.iter().enumerate().map(trial).collect()
}

fn run(cases: &[Prepare], engine: &'static str) -> Result<Vec<Result<()>>> {
    let (rig, cgroup) = (crate::rig_for(engine)?, Cgroup::new()?);
    let tracing = rig.start(&mut rig.run(&format!("--cgroup {cgroup}")))?;
    let perform = |(index, (_, prepare)): (usize, &Prepare)| -> Result<_> {
        let case = prepare(&rig)?;
        // Processes of one name would fold into one row.
        let steps = case.steps.replace("<cgroup>", &cgroup.to_string());
        let mut workload = rig.paused(&format!("name:case-{index:03} wait {steps}"))?;
        cgroup.admit(&workload)?;
        workload.run_to_end().map(|()| (case, workload.pid()))
    };
    let performed: Vec<_> = cases.iter().enumerate().map(perform).collect();
    let traced = tracing.stop(Signal::SIGINT)?;
    let check = |(case, pid): (Case, u32)| {
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (case.check)(&traced.of_process(pid))
        }));
        checked.unwrap_or(Err(anyhow!("an assertion failed")))
    };
    Ok(performed.into_iter().map(|performed| performed.and_then(check)).collect())
}
