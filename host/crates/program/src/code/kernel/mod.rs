//! How Linux changes code as it loads it: by linking modules, and by patching branches.

pub(super) mod link;
pub(super) mod module_list;
pub(super) mod patch_sites;
pub(super) mod patch_table;
