//! A `perf_mem_data_src` in perf's words.

use hwtrace_plugin_api::DataSource;

const LEVELS: [&str; 15] = [
    "",
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];
const LEVEL_BITS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];
const HOPS: [&str; 5] =
    ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];

pub fn describe(source: DataSource) -> String {
    let set = |first: u32, names: &[&'static str]| -> Vec<&str> {
        let set = names
            .iter()
            .zip(first..)
            .filter(|(name, bit)| source.0 >> bit & 1 == 1 && !name.is_empty());
        set.map(|(name, _)| *name).collect()
    };
    let either =
        |names: Vec<&str>| if names.is_empty() { "N/A".into() } else { names.join(" or ") };
    let first = |names: Vec<&'static str>, none| names.first().copied().unwrap_or(none);
    let operation = first(set(0, &["N/A", "LOAD", "STORE", "PFETCH", "EXEC"]), "No");
    let outcome = first(set(6, &["hit", "miss"]), "");
    let level = match LEVELS.get(source.level_number() as usize).filter(|name| !name.is_empty()) {
        Some(name) => {
            let remote = if source.has(DataSource::REMOTE) { "Remote " } else { "" };
            let hops = HOPS.get((source.0 >> 43 & 7) as usize).unwrap_or(&"");
            format!("{remote}{hops}{name} {outcome}")
        }
        None => match set(8, &LEVEL_BITS) {
            names if names.is_empty() => "N/A".into(),
            names => format!("{} {outcome}", either(names)),
        },
    };
    let snoop = either(
        [set(19, &["N/A", "None", "Hit", "Miss", "HitM"]), set(38, &["Fwd", "Peer"])].concat(),
    );
    let tlb = either(set(26, &["N/A", "", "", "L1", "L2", "Walker", "Fault"]))
        + &set(27, &[" hit", " miss"]).concat();
    let lock = first(set(24, &["N/A", "Yes"]), "No");
    let blocked = match set(40, &[" N/A", " Data", " Addr"]).as_slice() {
        [] | [" N/A", ..] => " N/A".into(),
        causes => causes.concat(),
    };
    format!(
        "{:16x} |OP {operation}|LVL {level}|SNP {snoop}|TLB {tlb}|LCK {lock}|BLK {blocked}",
        source.0
    )
}
