//! The programs themselves. They only read arguments, and hand them on.

mod allocator;
mod arguments;
mod decode;
mod feature_probes;
mod functions;
mod lifecycle;
mod locks;
mod maintenance;
mod syscalls;
mod timer;
mod tracepoints;
