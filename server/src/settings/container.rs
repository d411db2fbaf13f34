//! Finds out how much memory the process has been given.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The limit of the process's control group, which is how containers and systemd set one. Without
/// such a limit, it is the machine's memory. Returns `None` if the system tells neither.
pub fn memory_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok()?;
    let only_ours = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(only_ours, false, ProcessRefreshKind::nothing());
    let bytes = match system.process(pid).and_then(Process::cgroup_limits) {
        Some(limits) => limits.total_memory,
        None => system.total_memory(),
    };
    (bytes > 0).then_some(bytes)
}
