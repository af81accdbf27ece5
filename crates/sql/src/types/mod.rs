//! SQL's types and values: their names, their forms on the wire and in the store, and casts.

pub mod array;
pub mod binary;
pub mod cast;
mod datum;
pub mod interval;
pub mod json;
pub mod numeric;
pub mod stored;
pub mod text;
pub mod time;

pub use self::datum::{Datum, Row};
pub use self::interval::Interval;
pub use self::text::Style;
use crate::error::Result;

/// The modifier of a type that has none.
pub const UNMODIFIED: i32 = -1;

/// PostgreSQL adds this to the lengths and precisions in modifiers.
pub const MODIFIER_OFFSET: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "these are PostgreSQL's names")]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Float4,
    Float8,
    Text,
    Varchar,
    /// `char(n)`, which is padded with spaces.
    Bpchar,
    Bytea,
    Json,
    Jsonb,
    Date,
    Timestamp,
    TimestampTz,
    Interval,
    /// An array of one dimension.
    Array(&'static Type),
    /// A literal or a parameter whose use decides its type.
    Unknown,
    Void,

    // These occur in the catalog.
    Name,
    /// `"char"`, which is one byte.
    Char,
    Oid,
    Xid,
    RegClass,
    RegType,
    RegProc,
    RegNamespace,
    RegRole,
    NodeTree,
    AclItem,
    Int2Vector,
    OidVector,
    /// The record of `_pg_expandarray`: an element `x` of this type, and its position `n`.
    Expanded(&'static Type),

    // These occur in functions' signatures.
    Any,
    AnyArray,
    AnyElement,
    AnyNonArray,
}

/// A type as `pg_type` has it.
pub struct Info {
    pub ty: Type,
    pub oid: u32,
    pub array_oid: u32,
    pub name: &'static str,
    /// The name that SQL's grammar and messages use.
    pub sql_name: &'static str,
    /// Its size in bytes, or a negative number if that varies.
    pub size: i16,
    /// Values of one category can be brought to one type.
    pub category: char,
}

const fn info(ty: Type, oids: [u32; 2], names: [&'static str; 2], size: i16, category: char) -> Info {
    Info { ty, oid: oids[0], array_oid: oids[1], name: names[0], sql_name: names[1], size, category }
}

pub static TYPES: [Info; 37] = [
    info(Type::Varchar, [1043, 1015], ["varchar", "character varying"], -1, 'S'),
    info(Type::Text, [25, 1009], ["text", "text"], -1, 'S'),
    info(Type::Bytea, [17, 1001], ["bytea", "bytea"], -1, 'U'),
    info(Type::Bool, [16, 1000], ["bool", "boolean"], 1, 'B'),
    info(Type::Int2, [21, 1005], ["int2", "smallint"], 2, 'N'),
    info(Type::Int4, [23, 1007], ["int4", "integer"], 4, 'N'),
    info(Type::Int8, [20, 1016], ["int8", "bigint"], 8, 'N'),
    info(Type::Numeric, [1700, 1231], ["numeric", "numeric"], -1, 'N'),
    info(Type::Float4, [700, 1021], ["float4", "real"], 4, 'N'),
    info(Type::Float8, [701, 1022], ["float8", "double precision"], 8, 'N'),
    info(Type::Bpchar, [1042, 1014], ["bpchar", "character"], -1, 'S'),
    info(Type::Json, [114, 199], ["json", "json"], -1, 'U'),
    info(Type::Jsonb, [3802, 3807], ["jsonb", "jsonb"], -1, 'U'),
    info(Type::Date, [1082, 1182], ["date", "date"], 4, 'D'),
    info(Type::Timestamp, [1114, 1115], ["timestamp", "timestamp without time zone"], 8, 'D'),
    info(Type::TimestampTz, [1184, 1185], ["timestamptz", "timestamp with time zone"], 8, 'D'),
    info(Type::Interval, [1186, 1187], ["interval", "interval"], 16, 'T'),
    info(Type::Unknown, [705, 0], ["unknown", "unknown"], -2, 'X'),
    info(Type::Void, [2278, 0], ["void", "void"], 4, 'P'),
    info(Type::Name, [19, 1003], ["name", "name"], 64, 'S'),
    info(Type::Char, [18, 1002], ["char", "\"char\""], 1, 'Z'),
    info(Type::Oid, [26, 1028], ["oid", "oid"], 4, 'N'),
    info(Type::Xid, [28, 1011], ["xid", "xid"], 4, 'U'),
    info(Type::RegClass, [2205, 2210], ["regclass", "regclass"], 4, 'N'),
    info(Type::RegType, [2206, 2211], ["regtype", "regtype"], 4, 'N'),
    info(Type::RegProc, [24, 1008], ["regproc", "regproc"], 4, 'N'),
    info(Type::RegNamespace, [4089, 4090], ["regnamespace", "regnamespace"], 4, 'N'),
    info(Type::RegRole, [4096, 4097], ["regrole", "regrole"], 4, 'N'),
    info(Type::NodeTree, [194, 0], ["pg_node_tree", "pg_node_tree"], -1, 'Z'),
    info(Type::AclItem, [1033, 1034], ["aclitem", "aclitem"], 16, 'U'),
    info(Type::Int2Vector, [22, 1006], ["int2vector", "int2vector"], -1, 'A'),
    info(Type::OidVector, [30, 1013], ["oidvector", "oidvector"], -1, 'A'),
    info(Type::Any, [2276, 0], ["any", "\"any\""], 4, 'P'),
    info(Type::AnyArray, [2277, 0], ["anyarray", "anyarray"], -1, 'P'),
    info(Type::AnyElement, [2283, 0], ["anyelement", "anyelement"], 4, 'P'),
    info(Type::AnyNonArray, [2776, 0], ["anynonarray", "anynonarray"], 4, 'P'),
    info(Type::Expanded(&Type::Any), [2249, 0], ["record", "record"], -1, 'P'),
];

impl Type {
    /// Returns what is known of this type or, for an array, of its elements.
    pub fn info(self) -> &'static Info {
        match self {
            Type::Array(element) => element.info(),
            _ => TYPES.iter().find(|info| info.ty == self).unwrap_or(&TYPES[TYPES.len() - 1]),
        }
    }

    /// Finds a type by its name in `pg_type`, or by that of its elements and `[]`.
    pub fn named(name: &str) -> Option<Type> {
        match name.strip_suffix("[]").or_else(|| name.strip_prefix('_')) {
            Some(element) => Type::named(element)?.array().ok(),
            None => TYPES.iter().find(|info| info.name == name).map(|info| info.ty),
        }
    }

    pub fn with_oid(oid: u32) -> Option<Type> {
        let info = TYPES.iter().find(|info| oid != 0 && [info.oid, info.array_oid].contains(&oid))?;
        Some(if info.oid == oid { info.ty } else { Type::Array(&info.ty) })
    }

    pub fn oid(self) -> u32 {
        if self.is_array() { self.info().array_oid } else { self.info().oid }
    }

    pub fn size(self) -> i16 {
        if self.is_array() { -1 } else { self.info().size }
    }

    pub fn category(self) -> char {
        if self.is_array() { 'A' } else { self.info().category }
    }

    /// Returns whether this is the type that others of its category are converted to, given a choice.
    pub fn is_preferred(self) -> bool {
        matches!(
            self,
            Type::Bool | Type::Float8 | Type::Oid | Type::Text | Type::TimestampTz | Type::Interval
        )
    }

    /// Returns the type of an array of this type.
    pub fn array(self) -> Result<Type> {
        if self.is_array() || self.info().array_oid == 0 {
            unsupported!("an array of {self}");
        }
        Ok(Type::Array(&self.info().ty))
    }

    pub fn element(self) -> Option<Type> {
        match self {
            Type::Array(element) => Some(*element),
            Type::Int2Vector => Some(Type::Int2),
            Type::OidVector => Some(Type::Oid),
            _ => None,
        }
    }

    pub fn is_array(self) -> bool {
        matches!(self, Type::Array(_))
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    pub fn is_string(self) -> bool {
        matches!(self, Type::Text | Type::Varchar | Type::Bpchar | Type::Name)
    }

    /// Returns whether this is an oid that is shown as its object's name.
    pub fn is_reference(self) -> bool {
        matches!(self, Type::RegClass | Type::RegType | Type::RegProc | Type::RegNamespace | Type::RegRole)
    }

    /// Returns whether values can be compared, sorted and grouped.
    pub fn is_ordered(self) -> bool {
        !matches!(self.element().unwrap_or(self), Type::Json | Type::Void)
    }

    /// Returns the name with a modifier, as a table's definition shows it.
    pub fn describe(self, modifier: i32) -> String {
        let (name, size) = (self.info().sql_name, modifier - MODIFIER_OFFSET);
        match self {
            Type::Array(element) => format!("{}[]", element.describe(modifier)),
            Type::Bpchar if modifier < 0 => "bpchar".into(),
            _ if modifier < 0 => name.into(),
            Type::Numeric => format!("{name}({},{})", size >> 16, size & 0xffff),
            Type::Timestamp | Type::TimestampTz => name.replacen(' ', &format!("({modifier}) "), 1),
            Type::Varchar | Type::Bpchar => format!("{name}({size})"),
            _ => name.into(),
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.info().sql_name, if self.is_array() { "[]" } else { "" })
    }
}
