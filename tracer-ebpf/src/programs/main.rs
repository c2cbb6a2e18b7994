//! The kernel programs. Each module uses only those after it: `hooks`, `account`, `classify`, `state`,
//! `kernel`.
//!
//! The verifier proves every memory access before a program loads. `unsafe` here guards against
//! wrong answers, not crashes.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod account;
mod classify;
mod hooks;
mod kernel;
mod state;
