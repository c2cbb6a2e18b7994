//! The CPU time of the caller's whole process, added up as the kernel's process clock does it.

use core::ops::ControlFlow::{Break, Continue};

use crate::kernel::{
    config::offset,
    helpers::{global_function, opaque, repeat},
    task::Task,
};

const MAX_THREADS: u32 = 1 << 16;

global_function! {
    pub fn process_cpu_ns() {
        let signal = Task::current().any().0.follow(offset!(task_signal));
        let head = signal.plus(offset!(signal_thread_head));
        let (mut link, mut total_ns) = (head, signal.read::<u64>(offset!(signal_ended_runtime)));
        repeat(MAX_THREADS, || {
            link = link.follow(0);
            if link == head || link.is_null() {
                return Break(());
            }
            total_ns += link.container(offset!(task_thread_node)).read::<u64>(offset!(task_runtime));
            Continue(())
        });
        opaque(&total_ns)
    }
}
