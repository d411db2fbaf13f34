//! Finds out how much memory the process has been given, and how much it uses.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The limit of the process's control group, which is how containers and systemd set one. Without
/// such a limit, it is the machine's memory. Returns `None` if the system tells neither.
pub fn memory_limit_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let bytes = match ours(&mut system).and_then(Process::cgroup_limits) {
        Some(limits) => limits.total_memory,
        None => system.total_memory(),
    };
    (bytes > 0).then_some(bytes)
}

pub fn resident_bytes() -> Option<u64> {
    ours(&mut System::new().ok()?).map(Process::memory)
}

fn ours(system: &mut System) -> Option<&Process> {
    let pid = sysinfo::get_current_pid().ok()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid)
}
