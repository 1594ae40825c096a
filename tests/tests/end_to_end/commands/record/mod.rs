//! `hwtrace record`, on sysfs trees laid out as the kernel's drivers lay theirs out.

mod board;
mod buffers;
mod machine;
mod presets;
mod running;
mod trigger;
