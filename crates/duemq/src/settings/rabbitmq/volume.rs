//! Where a broker that stands in for RabbitMQ keeps its data: on the volume, and apart from RabbitMQ's own.

use std::path::{Path, PathBuf};

use super::{system_path, variable};

/// A place where a volume may be mounted.
struct Volume {
    mount: PathBuf,
    data_dir: PathBuf,
    /// A variable names it, so it need not be a mount.
    is_named: bool,
}

impl Volume {
    /// The one that is most likely meant comes first.
    fn all() -> Vec<Self> {
        let shared = |mount: PathBuf, is_named| Self { data_dir: mount.join("duemq"), mount, is_named };
        let mut all = vec![Self { mount: own_folder(), data_dir: own_folder(), is_named: false }];
        let named = ["RABBITMQ_MNESIA_DIR", "RABBITMQ_MNESIA_BASE"].into_iter().filter_map(variable);
        all.extend(named.map(|path| shared(path.into(), true)));
        all.extend(["/var/lib/rabbitmq/mnesia", "/var/lib/rabbitmq"].map(|path| shared(system_path(path), false)));
        all
    }

    fn has_data(&self) -> bool {
        self.data_dir.join("manifest").exists()
    }
}

fn own_folder() -> PathBuf {
    system_path("/var/lib/duemq")
}

fn is_mounted(folder: &Path) -> bool {
    let table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mut mounts = table.lines().filter_map(|line| line.split(' ').nth(4)).map(|path| path.replace("\\040", " "));
    folder.canonicalize().is_ok_and(|folder| mounts.any(|mount| folder == Path::new(&mount)))
}

pub fn data_dir() -> PathBuf {
    let found = Volume::all().into_iter().find(|it| it.has_data() || is_mounted(&it.mount) || it.is_named);
    found.map_or_else(own_folder, |it| it.data_dir)
}

/// Says which data is in reach and not read.
pub fn warn_of_unread_data(data_dir: &Path) {
    let all = Volume::all();
    for other in all.iter().filter(|it| it.has_data() && it.data_dir != data_dir) {
        tracing::warn!("the data in {} is not read, since {} is in use", other.data_dir.display(), data_dir.display());
    }
    let children = |it: &Volume| it.mount.read_dir().into_iter().flatten().flatten().map(|child| child.path());
    let is_of_node =
        |path: &PathBuf| path.is_dir() && path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'@'));
    let mut folders = all.iter().flat_map(|it| [it.mount.clone()].into_iter().chain(children(it)));
    if let Some(folder) = folders.find(is_of_node) {
        tracing::warn!(
            "RabbitMQ's data in {folder:?} was not read, and is left as it is. To bring its definitions and \
                 messages over, start RabbitMQ on it beside DueMQ and run `duemq migrate`"
        );
    }
}
