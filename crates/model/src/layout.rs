//! The tables that Druid keeps, as Druid creates them on PostgreSQL.
//!
//! Each layout is the union over releases 25 to 37. Columns that Druid adds by `ALTER TABLE` are
//! nullable, so that an older release can still insert. Names are lower case, as PostgreSQL folds them.

/// The base of table names unless `druid.metadata.storage.tables.base` says otherwise.
pub const DEFAULT_BASE: &str = "druid";

/// The SQL type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlType {
    /// `VARCHAR(n)`.
    Varchar(u32),
    /// `CHAR(n)`.
    Char(u32),
    /// `TEXT`, which Druid does not use, but an operator's own column may.
    Text,
    /// `BOOLEAN`.
    Boolean,
    /// `INTEGER`.
    Integer,
    /// `BIGINT`.
    BigInt,
    /// `BIGSERIAL`.
    BigSerial,
    /// `BYTEA`.
    Bytea,
}

/// One column of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnLayout {
    /// The column's name.
    pub name: &'static str,
    /// Its type.
    pub sql_type: SqlType,
    /// Whether it may be NULL.
    pub nullable: bool,
    /// Whether it is `DEFAULT FALSE`, the only default that Druid declares.
    pub defaults_to_false: bool,
}

/// One of Druid's tables.
#[derive(Debug, PartialEq, Eq)]
pub struct TableLayout {
    /// What follows the base and an underscore in the table's default name. It identifies the table.
    pub suffix: &'static str,
    /// The columns, in creation order.
    pub columns: &'static [ColumnLayout],
    /// The columns of the primary key.
    pub primary_key: &'static [&'static str],
    /// Columns that each have a unique constraint.
    pub unique: &'static [&'static str],
    /// Secondary indexes: what follows `idx_<table>_` in the name, and the columns.
    pub indexes: &'static [(&'static str, &'static [&'static str])],
}

impl TableLayout {
    /// Returns the layout with this suffix, in any case.
    pub fn with_suffix(suffix: &str) -> Option<&'static TableLayout> {
        TABLES.into_iter().find(|layout| layout.suffix.eq_ignore_ascii_case(suffix))
    }

    /// Returns the column with this name.
    pub fn column(&self, name: &str) -> Option<&ColumnLayout> {
        self.columns.iter().find(|column| column.name == name)
    }
}

const fn column(name: &'static str, sql_type: SqlType) -> ColumnLayout {
    ColumnLayout { name, sql_type, nullable: false, defaults_to_false: false }
}

const fn text(name: &'static str) -> ColumnLayout {
    column(name, SqlType::Varchar(255))
}

const fn nullable(column: ColumnLayout) -> ColumnLayout {
    ColumnLayout { nullable: true, ..column }
}

const SERIAL_ID: ColumnLayout = column("id", SqlType::BigSerial);
const PAYLOAD: ColumnLayout = column("payload", SqlType::Bytea);
const USED: ColumnLayout = column("used", SqlType::Boolean);

/// Every table.
pub const TABLES: [&TableLayout; 14] = [
    &SEGMENTS,
    &PENDING_SEGMENTS,
    &OFFSETS,
    &UPGRADE_SEGMENTS,
    &RULES,
    &CONFIG,
    &TASKS,
    &TASK_LOCKS,
    &TASK_LOGS,
    &SUPERVISORS,
    &AUDIT,
    &SEGMENT_SCHEMAS,
    &INDEXING_STATES,
    &TABLE_DEFS,
];

/// Published segments.
pub const SEGMENTS: TableLayout = TableLayout {
    suffix: "segments",
    columns: &[
        text("id"),
        text("datasource"),
        text("created_date"),
        text("start"),
        text("end"),
        column("partitioned", SqlType::Boolean),
        text("version"),
        USED,
        PAYLOAD,
        nullable(text("used_status_last_updated")),
        nullable(text("indexing_state_fingerprint")),
        nullable(text("upgraded_from_segment_id")),
        nullable(text("schema_fingerprint")),
        nullable(column("num_rows", SqlType::BigInt)),
    ],
    primary_key: &["id"],
    unique: &[],
    indexes: &[
        ("used", &["used"]),
        ("datasource_used_end_start", &["datasource", "used", "end", "start"]),
        ("datasource_upgraded_from_segment_id", &["datasource", "upgraded_from_segment_id"]),
    ],
};

/// Segment ids that were allocated and not yet published.
pub const PENDING_SEGMENTS: TableLayout = TableLayout {
    suffix: "pendingsegments",
    columns: &[
        text("id"),
        text("datasource"),
        text("created_date"),
        text("start"),
        text("end"),
        text("sequence_name"),
        text("sequence_prev_id"),
        text("sequence_name_prev_id_sha1"),
        PAYLOAD,
        nullable(text("upgraded_from_segment_id")),
        nullable(text("task_allocator_id")),
    ],
    primary_key: &["id"],
    unique: &["sequence_name_prev_id_sha1"],
    indexes: &[
        ("datasource_end", &["datasource", "end"]),
        ("datasource_sequence", &["datasource", "sequence_name"]),
        ("datasource_task_allocator_id", &["datasource", "task_allocator_id"]),
    ],
};

/// Stream offsets. Despite its name, the `datasource` column holds a supervisor id.
pub const OFFSETS: TableLayout = TableLayout {
    suffix: "datasource",
    columns: &[
        text("datasource"),
        text("created_date"),
        column("commit_metadata_payload", SqlType::Bytea),
        text("commit_metadata_sha1"),
    ],
    primary_key: &["datasource"],
    unique: &[],
    indexes: &[],
};

/// Appended segments that a running replace must carry over to its version.
pub const UPGRADE_SEGMENTS: TableLayout = TableLayout {
    suffix: "upgradesegments",
    columns: &[SERIAL_ID, text("task_id"), text("segment_id"), text("lock_version")],
    primary_key: &["id"],
    unique: &[],
    indexes: &[("task", &["task_id"])],
};

/// Every version of each datasource's retention rules.
pub const RULES: TableLayout = TableLayout {
    suffix: "rules",
    columns: &[text("id"), text("datasource"), text("version"), PAYLOAD],
    primary_key: &["id"],
    unique: &[],
    indexes: &[("datasource", &["datasource"])],
};

/// Dynamic configuration.
pub const CONFIG: TableLayout = TableLayout {
    suffix: "config",
    columns: &[text("name"), PAYLOAD],
    primary_key: &["name"],
    unique: &[],
    indexes: &[],
};

/// Tasks, running and finished.
pub const TASKS: TableLayout = TableLayout {
    suffix: "tasks",
    columns: &[
        text("id"),
        text("created_date"),
        text("datasource"),
        PAYLOAD,
        column("status_payload", SqlType::Bytea),
        ColumnLayout { defaults_to_false: true, ..column("active", SqlType::Boolean) },
        nullable(text("type")),
        nullable(text("group_id")),
    ],
    primary_key: &["id"],
    unique: &[],
    indexes: &[
        ("active_created_date", &["active", "created_date"]),
        ("datasource_active", &["datasource", "active"]),
    ],
};

/// The locks that tasks hold.
pub const TASK_LOCKS: TableLayout = TableLayout {
    suffix: "tasklocks",
    columns: &[SERIAL_ID, nullable(text("task_id")), nullable(column("lock_payload", SqlType::Bytea))],
    primary_key: &["id"],
    unique: &[],
    indexes: &[("task_id", &["task_id"])],
};

/// Actions that tasks performed. Druid 28 has this table and 37 does not.
pub const TASK_LOGS: TableLayout = TableLayout {
    suffix: "tasklogs",
    columns: &[SERIAL_ID, nullable(text("task_id")), nullable(column("log_payload", SqlType::Bytea))],
    primary_key: &["id"],
    unique: &[],
    indexes: &[("task_id", &["task_id"])],
};

/// Every version of each supervisor spec.
pub const SUPERVISORS: TableLayout = TableLayout {
    suffix: "supervisors",
    columns: &[SERIAL_ID, text("spec_id"), text("created_date"), PAYLOAD],
    primary_key: &["id"],
    unique: &[],
    indexes: &[("spec_id", &["spec_id"])],
};

/// The audit trail.
pub const AUDIT: TableLayout = TableLayout {
    suffix: "audit",
    columns: &[
        SERIAL_ID,
        text("audit_key"),
        text("type"),
        text("author"),
        column("comment", SqlType::Varchar(2048)),
        text("created_date"),
        PAYLOAD,
    ],
    primary_key: &["id"],
    unique: &[],
    indexes: &[
        ("key_time", &["audit_key", "created_date"]),
        ("type_time", &["type", "created_date"]),
        ("audit_time", &["created_date"]),
    ],
};

/// Centralized segment schemas.
pub const SEGMENT_SCHEMAS: TableLayout = TableLayout {
    suffix: "segmentschemas",
    columns: &[
        SERIAL_ID,
        text("created_date"),
        text("datasource"),
        text("fingerprint"),
        PAYLOAD,
        USED,
        text("used_status_last_updated"),
        column("version", SqlType::Integer),
    ],
    primary_key: &["id"],
    unique: &["fingerprint"],
    indexes: &[("fingerprint", &["fingerprint"]), ("used", &["used", "used_status_last_updated"])],
};

/// Compaction states by fingerprint.
pub const INDEXING_STATES: TableLayout = TableLayout {
    suffix: "indexingstates",
    columns: &[
        text("created_date"),
        text("datasource"),
        text("fingerprint"),
        PAYLOAD,
        USED,
        column("pending", SqlType::Boolean),
        text("used_status_last_updated"),
    ],
    primary_key: &["fingerprint"],
    unique: &[],
    indexes: &[("used", &["used", "used_status_last_updated"])],
};

/// Table definitions of the catalog extension.
pub const TABLE_DEFS: TableLayout = TableLayout {
    suffix: "tabledefs",
    columns: &[
        text("schemaname"),
        text("name"),
        column("creationtime", SqlType::BigInt),
        column("updatetime", SqlType::BigInt),
        column("state", SqlType::Char(1)),
        column("tabletype", SqlType::Varchar(20)),
        nullable(column("properties", SqlType::Bytea)),
        nullable(column("columns", SqlType::Bytea)),
    ],
    primary_key: &["schemaname", "name"],
    unique: &[],
    indexes: &[],
};
