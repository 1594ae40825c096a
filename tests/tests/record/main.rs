//! `hwtrace record`, on sysfs trees laid out as the kernel's drivers lay theirs out.

mod machine;
mod presets;
mod running;
