//! RocksDB's options, and the reasons for them.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, Options,
    WriteBufferManager,
};

use super::Space;

/// The quickest level, and RocksDB's default window.
const ZSTD_LEVEL: i32 = 1;
const ZSTD_WINDOW_BITS: i32 = -14;

pub(super) fn family_name(space: Space) -> &'static str {
    match space {
        Space::Rows => "rows",
        Space::Payloads => "payloads",
        Space::Staged => "staged",
        Space::Changes => "changes",
        Space::Requests => "requests",
        Space::Meta => "default",
    }
}

/// The memory of one engine, which its checkpoints share.
pub(super) struct Tuning {
    cache: Cache,
    memtable_bytes: usize,
}

impl Tuning {
    pub fn new(memory_bytes: usize) -> Tuning {
        Tuning { cache: Cache::new_lru_cache(memory_bytes), memtable_bytes: memory_bytes / 5 * 2 }
    }

    pub fn database(&self, create: bool) -> Options {
        let mut options = Options::default();
        options.create_if_missing(create);
        options.create_missing_column_families(create);
        // There is no WAL, so only this keeps the spaces in step with each other after a crash.
        options.set_atomic_flush(true);
        // Memtables take their room from the cache, those too that wait for a slow flush.
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(
            self.memtable_bytes,
            false,
            self.cache.clone(),
        );
        options.set_write_buffer_manager(&memtables);
        options.set_max_background_jobs(4);
        // There is one writer.
        options.set_allow_concurrent_memtable_write(false);
        // Otherwise the last reader of a memtable or a file frees it, on the thread that also sends heartbeats.
        options.set_avoid_unnecessary_blocking_io(true);
        options.set_keep_log_file_num(4);
        options.set_max_log_file_size(4 << 20);
        options
    }

    pub fn families(&self) -> [ColumnFamilyDescriptor; 6] {
        Space::ALL.map(|space| ColumnFamilyDescriptor::new(family_name(space), self.family(space)))
    }

    fn family(&self, space: Space) -> Options {
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&self.cache);
        blocks.set_block_size(16 << 10);
        // Indexes and filters grow with the data, so they too go through the cache, in parts.
        blocks.set_cache_index_and_filter_blocks(true);
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
        blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        let mut options = Options::default();
        options.set_write_buffer_size(self.memtable_bytes / 2);
        options.set_compression_type(DBCompressionType::Lz4);
        // A stage is deleted as soon as it has been read once.
        if space != Space::Staged {
            options.set_bottommost_compression_type(DBCompressionType::Zstd);
            options.set_bottommost_compression_options(ZSTD_WINDOW_BITS, ZSTD_LEVEL, 0, 0, true);
        }
        // Every flush has keys of all datasources, so each compaction from the top rewrites the whole level below.
        // The spaces that look-ups do not scan let more files gather first.
        let files = match space {
            Space::Staged => 24,
            Space::Payloads | Space::Changes => 10,
            Space::Rows | Space::Requests | Space::Meta => 4,
        };
        options.set_level_zero_file_num_compaction_trigger(files);
        options.set_level_zero_slowdown_writes_trigger(files + 16);
        options.set_level_zero_stop_writes_trigger(files + 32);
        // Scans step over deleted keys until a compaction drops them.
        options.add_compact_on_deletion_collector_factory(32 << 10, 16 << 10, 0.5);
        if space != Space::Changes {
            blocks.set_bloom_filter(10.0, false);
            blocks.set_partition_filters(true);
        }
        // Most look-ups here are for keys that are absent.
        if matches!(space, Space::Requests | Space::Rows | Space::Staged) {
            options.set_memtable_prefix_bloom_ratio(0.02);
            options.set_memtable_whole_key_filtering(true);
        }
        options.set_block_based_table_factory(&blocks);
        options
    }
}
