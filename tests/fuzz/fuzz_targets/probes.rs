#![no_main]
hwtrace_fuzz::target!();
