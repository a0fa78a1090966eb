//! The sizes that shape the store. Tests shrink them, so that checkpoints and merges happen all the time.

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Entries in memory that start a checkpoint. Twice this can be held while one runs.
    pub memtable: usize,
    /// Blocks in memory: those that lanes are reading, recent ones, and those of indexes.
    pub cache: usize,
    /// Filters of hashed keys in memory. An extent whose filter does not fit is searched on disk.
    pub filters: u64,
    /// Log bytes that start a checkpoint. They bound the time of a recovery.
    pub log: u64,
    /// On a quick disk, so many bytes of large values count as one of those. Otherwise checkpoints would follow each
    /// other closely, and write again what is on its way to a consumer.
    pub bulk_discount: u64,
    /// While checkpoints follow each other closely, files of this size in all are kept for them to overwrite.
    pub spare_runs: u64,
    /// A log file grows by this much at a time. A multiple of 4,096.
    pub log_step: u64,
    /// An open batch of this size makes publishers wait. On a slow disk, a smaller one does.
    pub batch: usize,
    pub leaf: usize,
    /// A manifest with more than this in objects may move them to a base file.
    pub manifest: usize,
    /// How many extents of a tier merge into one.
    pub fan_in: usize,
    /// An extent of this size is left alone if it does not overlap the one before it.
    pub small_extent: u64,
    /// An extent of this size is left alone in any case.
    pub large_extent: u64,
    /// How long changes wait for a checkpoint, and dead entries for a rewrite, when no size forces one.
    pub delay_seconds: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self::for_memory(256 << 20)
    }
}

impl Sizes {
    /// For a broker that is to use this much memory.
    pub fn for_memory(bytes: u64) -> Self {
        let share = |in_256: u64| bytes / 256 * in_256;
        Self {
            memtable: share(40).min(160 << 20) as usize,
            cache: share(24) as usize,
            filters: share(144).max(bytes.saturating_sub(512 << 20)),
            log: share(64).min(256 << 20),
            bulk_discount: 4,
            spare_runs: share(160).min(640 << 20),
            log_step: 1 << 20,
            batch: 2 << 20,
            leaf: 16 << 10,
            manifest: 64 << 10,
            fan_in: 16,
            small_extent: 4 << 20,
            large_extent: 192 << 20,
            delay_seconds: 5,
        }
    }

    /// No larger than lets both log files and two checkpoints fit into the last quarter of a small volume.
    pub fn within(self, volume_bytes: u64) -> Self {
        let memtable = self.memtable.min((volume_bytes / 48).max(self.log_step) as usize);
        let log = self.log.min((volume_bytes / 32).max(self.log_step));
        let bulk_discount = (volume_bytes / 128 / log).clamp(1, self.bulk_discount);
        Self { memtable, log, bulk_discount, spare_runs: self.spare_runs.min(volume_bytes / 128), ..self }
    }
}
