//! Safe wrappers over the helpers that loop and tell the time, and ways to please the verifier.

use core::{ffi::c_void, ops::ControlFlow, ptr};

use aya_ebpf::helpers::generated::{bpf_get_prandom_u32, bpf_ktime_get_ns, bpf_loop};

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn get_random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_prandom_u32() }
}

/// Goes up by one every 69 s.
#[inline(always)]
pub fn minute_of(ns: u64) -> u64 {
    ns >> 36
}

#[inline(always)]
pub fn current_minute() -> u64 {
    minute_of(now_ns())
}

/// Runs `body` until it breaks, at most `limit` times. Keep the loop's state in a map: the verifier
/// then checks the body once, and not once for each value that the state might take.
#[inline(always)]
pub fn repeat(limit: u32, mut body: impl FnMut() -> ControlFlow<()>) {
    repeat_indexed(limit, move |_| body());
}

/// The same, and `body` gets the number of the iteration.
#[inline(always)]
pub fn repeat_indexed<F: FnMut(u32) -> ControlFlow<()>>(limit: u32, mut body: F) {
    extern "C" fn step<F: FnMut(u32) -> ControlFlow<()>>(index: u64, body: &mut F) -> u64 {
        body(index as u32).is_break().into()
    }
    // SAFETY: the helper hands the context back to `step`, and only during this call.
    unsafe {
        bpf_loop(limit, step::<F> as *mut c_void, ptr::from_mut(&mut body).cast(), 0);
    }
}

/// Hides a value's origin from the compiler, so that it keeps a bounds check that the verifier needs.
#[inline(always)]
pub fn opaque<T: Copy>(value: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { ptr::read_volatile(value) }
}

/// Keeps the compiler from joining the code that gives `value` with the same code in another branch.
#[inline(always)]
pub fn kept_in_branch(mut value: u64) -> u64 {
    // SAFETY: it does nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Defines a BPF global function. The verifier checks one once, and not again for each state in which
/// it is called, which keeps loading quick. It can take the thread's state, and otherwise only numbers.
macro_rules! global_function {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($thread:ident: &mut $state:ident $(, $argument:ident: $kind:ty)*) $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name($thread: &mut $state $(, $argument: $kind)*) -> u64 {
            $crate::kernel::helpers::global_function! {
                fn $name($thread: *mut $state $(, $argument: $kind)*) {
                    // SAFETY: it is the reference below. The verifier wants it checked for null.
                    let Some($thread) = (unsafe { $thread.as_mut() }) else { return 0 };
                    $body
                }
            }
            $name($thread $(, $argument)*)
        }
    };
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[inline(never)]
        $visibility extern "C" fn $name($($argument: $kind),*) -> u64 {
            // The compiler must not drop a result that it can predict: the verifier wants one.
            $crate::kernel::helpers::opaque(&$body)
        }
    };
}

pub(crate) use global_function;
