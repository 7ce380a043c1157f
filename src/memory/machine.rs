//! What Linux says about memory.

use std::path::Path;
use std::{fs, io};

use crate::{Error, Result};

pub(super) fn resident_bytes() -> Result<usize> {
    let pages = |text: String| text.split(' ').nth(1)?.parse::<usize>().ok();
    let pages = fs::read_to_string("/proc/self/statm")
        .and_then(|text| pages(text).ok_or(io::ErrorKind::InvalidData.into()))
        .map_err(|source| Error::Os { what: "read /proc/self/statm", source })?;
    Ok(pages * rustix::param::page_size())
}

/// The memory of the machine, or of our cgroup where that has less.
#[derive(Debug, PartialEq)]
pub(super) struct Capacity {
    pub(super) total: usize,
    pub(super) available: usize,
}

/// Where a version of cgroups keeps its figures.
struct Hierarchy {
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The part of the usage that the kernel would reclaim first.
    reclaimable: &'static str,
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: "inactive_file",
    },
    Hierarchy {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file",
    },
];

impl Capacity {
    pub(super) fn read() -> Result<Self> {
        Self::under(Path::new("/"))
            .map_err(|source| Error::Os { what: "read /proc/meminfo", source })
    }

    fn under(root: &Path) -> io::Result<Self> {
        let meminfo = fs::read_to_string(root.join("proc/meminfo"))?;
        let kib = |name| field(&meminfo, name).ok_or(io::ErrorKind::InvalidData);
        let mut least =
            Self { total: kib("MemTotal:")? << 10, available: kib("MemAvailable:")? << 10 };
        let machine = least.total;
        let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        for (controllers, path) in
            groups.lines().flat_map(|line| line.split_once(':')?.1.split_once(":/"))
        {
            for version in HIERARCHIES.iter().filter(|version| version.controller == controllers) {
                let mount = root.join("sys/fs/cgroup").join(version.controller);
                // A parent's limit holds too, and a container sees its own group as the mount.
                for group in Path::new(path)
                    .ancestors()
                    .flat_map(|at| version.read(&mount.join(at), machine))
                {
                    least.total = least.total.min(group.total);
                    least.available = least.available.min(group.available);
                }
            }
        }
        Ok(least)
    }
}

impl Hierarchy {
    /// Nothing if the group has no limit. Version 1 gives a huge one for that, and is slow to give the rest.
    fn read(&self, group: &Path, machine: usize) -> Option<Capacity> {
        let text = |name| fs::read_to_string(group.join(name)).ok();
        let number = |name| text(name)?.trim().parse::<usize>().ok();
        let total = number(self.limit).filter(|&limit| limit < machine)?;
        let reclaimable = text("memory.stat").and_then(|stat| field(&stat, self.reclaimable));
        let used = number(self.usage)?.saturating_sub(reclaimable.unwrap_or(0));
        Some(Capacity { total, available: total.saturating_sub(used) })
    }
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity(files: &[(&str, &str)]) -> Capacity {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 50 kB\n");
        for (name, text) in files.iter().chain([&meminfo]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Capacity::under(root.path()).unwrap()
    }

    #[test]
    fn with_no_cgroup_it_is_the_machine() {
        assert_eq!(capacity(&[]), Capacity { total: 102_400, available: 51_200 });
    }

    #[test]
    fn the_limit_of_a_parent_group_holds() {
        let found = capacity(&[
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "9000\n"),
            ("sys/fs/cgroup/pod/memory.current", "5000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "active_file 7\ninactive_file 1000\n"),
        ]);
        assert_eq!(found, Capacity { total: 9000, available: 5000 });
    }

    #[test]
    fn a_version_1_container_finds_its_group_at_the_mount() {
        let found = capacity(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "8100\n"),
        ]);
        assert_eq!(found, Capacity { total: 8000, available: 0 });
    }
}
