//! The sizes of perf's buffers.

use hwtrace_tests::Random;

use super::machine::{ETM4, Machine};

const CAP_IPC_LOCK: u64 = 1 << 14;

fn machine(cpus: u32, memory: u64) -> Machine {
    Machine::new().etm(&[ETM4], &["trbe0"]).size(cpus, memory)
}

#[test]
fn root_gets_a_quarter_of_the_memory_up_to_8_gib() {
    for (cpus, memory, args, sizes) in [
        (4, 1900, "", "4M,64M"),
        (4, 1900, "-C 1,3", "4M,128M"),
        (4, 1900, "--perf-arg --per-thread", "4M,256M"),
        (4, 1900, "-a --perf-arg --per-thread", "4M,64M"),
        (4, 64 << 10, "", "4M,1024M"),
        (192, 512 << 10, "", "4M,32M"),
        (192, 512 << 10, "-C 0-3", "4M,1024M"),
        (192, 4 << 10, "", "512K,4M"),
    ] {
        assert_eq!(machine(cpus, memory).buffers(args), sizes, "{cpus} CPUs, {memory} MiB, {args}");
    }
}

#[test]
fn a_user_gets_what_may_be_locked_and_advice_that_works() {
    for (cpus, limit, sizes, allowance, raised) in [
        (4, "8388608", "256K,2M", 1_052_676, "4M,1024M"),
        (192, "8388608", "256K,256K", 36_868, "4M,32M"),
        (192, "65536", "256K,256K", 36_868, "4M,32M"),
    ] {
        let machine = machine(cpus, 512 << 10).user(2, 0).may_lock(516, limit);
        assert_eq!(machine.buffers(""), sizes);
        machine.record("--dry-run true").says(&format!("perf_event_mlock_kb={allowance}`"));
        let machine = machine.may_lock(allowance, "0");
        assert_eq!(machine.buffers(""), raised);
        assert_eq!(machine.record("--dry-run true").stderr, "");
    }
}

#[test]
fn what_lifts_the_limit_in_the_kernel_lifts_ours() {
    let user = || machine(4, 1900).user(2, 0);
    assert_eq!(user().may_lock(516, "unlimited").buffers(""), "4M,64M");
    assert_eq!(user().user(-1, 0).buffers(""), "4M,64M");
    let capable = user().user(2, CAP_IPC_LOCK);
    capable.case.write("proc/self/uid_map", "  0  0 4294967295\n");
    assert_eq!(capable.buffers(""), "4M,64M");
    capable.case.write("proc/self/uid_map", "  0  1000  1\n");
    assert_eq!(capable.buffers(""), "256K,2M");
}

#[test]
fn each_thread_of_a_process_has_a_buffer_with_per_thread() {
    let machine = machine(4, 1900);
    (100..120).for_each(|tid| _ = machine.case.write(format!("proc/100/task/{tid}/comm"), ""));
    assert_eq!(machine.buffers("-p 100 --perf-arg --per-thread"), "2M,16M");
}

#[test]
fn the_users_sizes_win() {
    let machine = machine(4, 1900).user(2, 0);
    for (arguments, sizes) in [
        ("-m,8M", "none"),
        ("-m 64,1024", "none"),
        ("--mmap-pages=,8M", "none"),
        ("-S", "none"),
        ("--snapshot=e", "none"),
        ("-m 256", "1M,1M"),
        ("-m100K", "128K,2M"),
    ] {
        let args = format!("--perf-arg {}", arguments.replace(' ', " --perf-arg "));
        assert_eq!(machine.buffers(&args), sizes, "{arguments}");
    }
}

#[test]
fn an_etr_that_needs_contiguous_memory_gets_what_there_is() {
    let etr = |machine: Machine, name: &str, modes: &str| {
        let path = format!("platform/{name}.etr/{name}");
        machine.etm(&[ETM4], &[name]).device("coresight", &path, "buf_modes_available", modes)
    };
    assert_eq!(etr(Machine::new(), "tmc_etr0", "auto flat tmc-sg").buffers(""), "4M,256M");
    let one = etr(Machine::new(), "tmc_etr0", "auto flat");
    assert_eq!(one.buffers(""), "4M,32M");
    assert!(!one.words("--perf-arg -S true").iter().any(|word| word.starts_with("-m")));
    let two = etr(one, "tmc_etr1", "auto flat");
    assert_eq!(two.buffers(""), "2M,16M");
    two.case.write("sys/devices/platform/tmc_etr1.etr/iommu_group", "");
    assert_eq!(two.buffers("--set sink=tmc_etr1"), "4M,256M");
    assert_eq!(two.etm(&[ETM4], &["trbe0"]).buffers(""), "4M,256M");
}

#[test]
fn the_buffers_always_fit_the_limit_and_use_most_of_it() {
    let mut random = Random::new(1);
    for _ in 0..20 {
        let (cpus, allowance) = (1 + random.below(256), 576 + 64 * random.below(64));
        let (limit, page) = (random.below(1 << 16), 4 << (2 * random.below(3)));
        let machine = machine(cpus as u32, 1 << 20).user(2, 0);
        let machine = machine.may_lock(allowance, &(limit << 10).to_string());
        machine.case.write("proc/self/smaps", format!("KernelPageSize:  {page} kB\n"));
        let sizes = machine.buffers("");
        let kib = |size: &str| {
            let (number, unit) = size.split_at(size.len() - 1);
            number.parse::<u64>().unwrap() << if unit == "M" { 10 } else { 0 }
        };
        let locked = cpus * (page + sizes.split(',').map(kib).sum::<u64>());
        let allowed = cpus * allowance + limit;
        assert!(locked <= allowed && allowed < 2 * locked, "{sizes}: {locked} of {allowed} KiB");
    }
}
