//! The headings of SPE's columns and measures, and what each means.

use hwtrace_plugin_api::Term;

pub const TERMS: &[Term<'_>] = &[
    Term::new("records", "Samples", "Operations that SPE picked, one at every interval"),
    Term::new("loads", "Loads", "Samples that read memory"),
    Term::new("stores", "Stores", "Samples that wrote memory"),
    Term::new("branches", "Branches", "Samples that were branches, taken or not"),
    Term::new("l1d_misses", "L1 misses", "Samples that missed the level 1 data cache"),
    Term::new(
        "latency",
        "Total latency",
        "The time from dispatch to completion, summed over the samples",
    ),
    Term::new("mean_latency", "Mean latency", "A sample's mean time from dispatch to completion"),
    Term::new(
        "l1d_miss_rate",
        "L1 miss rate",
        "Of the samples that used the level 1 data cache, those that missed it",
    ),
    Term::new(
        "llc_miss_rate",
        "Last-level miss rate",
        "Of the samples that reached the last-level cache, those that missed it",
    ),
    Term::new(
        "tlb_miss_rate",
        "TLB miss rate",
        "Of the samples that used the TLB, the cache of address translations, those that missed it",
    ),
    Term::new(
        "mispredict_rate",
        "Mispredict rate",
        "Of the sampled branches, those that the CPU predicted wrongly",
    ),
    Term::new("op", "Operation", ""),
    Term::new("pc", "Code address", ""),
    Term::new("el", "Exception level", ""),
    Term::new("vaddr", "Virtual address", ""),
    Term::new("paddr", "Physical address", ""),
    Term::new("total_lat", "Latency", ""),
    Term::new("issue_lat", "Issue latency", ""),
    Term::new("xlat_lat", "Translation latency", ""),
    Term::new("br_tgt", "Branch target", ""),
    Term::new("pbt", "Previous branch target", ""),
    Term::new("ts", "Timestamp", ""),
];
