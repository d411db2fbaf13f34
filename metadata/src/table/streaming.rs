//! Recognises the snapshots in which streaming writers record their progress.
//!
//! A writer that restarts has to know which of its batches the table already has. It goes back from
//! the head of its branch, parent by parent, to the first snapshot whose summary names it. If that
//! snapshot has expired, or any snapshot on the way to it, the writer takes it that it has committed
//! nothing. It then commits its last batch again, or fails.

use std::fmt;

use crate::snapshot::{Snapshot, StoredSnapshot};

/// The table property that says for how long an expiry keeps a streaming writer's last snapshot.
pub const MAX_STREAMING_AGE_PROPERTY: &str = "nunatak.max-streaming-snapshot-age-ms";
/// Fourteen days. A writer can be stopped for this long, and still restart.
pub const DEFAULT_MAX_STREAMING_AGE_MS: i64 = 14 * 86_400_000;

const FLINK_CHECKPOINT: &str = "flink.max-committed-checkpoint-id";
const FLINK_JOB: &str = "flink.job-id";
const FLINK_OPERATOR: &str = "flink.operator-id";
const SPARK_QUERY: &str = "spark.sql.streaming.queryId";
/// The rest of the key is the connector's control topic and its consumer group.
const KAFKA_OFFSETS: &str = "kafka.connect.offsets.";

/// A writer that reads its own last snapshot when it restarts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamingWriter {
    /// One sink of a Flink job. Old versions of the sink record no operator.
    Flink {
        job: String,
        operator: Option<String>,
    },
    /// A query of Spark's Structured Streaming.
    Spark { query: String },
    /// A connector of Kafka Connect, which is known by the key that it records its offsets under.
    KafkaConnect { key: String },
}

/// A streaming writer's last snapshot on a branch, which an expiry would otherwise have put out of
/// the writer's reach. The branch's later snapshots are kept with it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KeptForWriter {
    pub writer: StreamingWriter,
    pub branch: String,
    pub snapshot_id: i64,
    /// When the snapshot becomes too old to be kept for the writer.
    pub until_ms: i64,
}

impl StreamingWriter {
    /// Returns the writers whose progress a snapshot records.
    pub(super) fn all_in(snapshot: &Snapshot) -> Vec<Self> {
        let Some(summary) = &snapshot.summary else {
            return Vec::new();
        };
        let mut writers = Vec::new();
        if let Some(job) = summary.get(FLINK_JOB)
            && summary.contains_key(FLINK_CHECKPOINT)
        {
            writers.push(Self::Flink {
                job: job.clone(),
                operator: summary.get(FLINK_OPERATOR).cloned(),
            });
        }
        if let Some(query) = summary.get(SPARK_QUERY) {
            let query = query.clone();
            writers.push(Self::Spark { query });
        }
        let offsets = summary.keys().filter(|key| key.starts_with(KAFKA_OFFSETS));
        writers.extend(offsets.map(|key| Self::KafkaConnect { key: key.clone() }));
        writers.shrink_to_fit();
        writers
    }

    /// Whether a writer would take the other's snapshots for its own. A Flink sink does so for those
    /// of its job that name no operator.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        let Self::Flink { job, operator } = self else {
            return self == other;
        };
        matches!(other, Self::Flink { job: other_job, operator: other_operator }
            if job == other_job
                && (operator == other_operator || operator.is_none() || other_operator.is_none()))
    }
}

/// Parses a snapshot if it records any writer's progress. Most others need not be parsed to tell.
pub(super) fn parse_if_streamed(stored: &StoredSnapshot) -> Option<Snapshot> {
    let keys = [FLINK_CHECKPOINT, SPARK_QUERY, KAFKA_OFFSETS];
    if !keys.iter().any(|key| stored.mentions(key)) {
        return None;
    }
    let snapshot = stored.parse()?;
    (!StreamingWriter::all_in(&snapshot).is_empty()).then_some(snapshot)
}

impl fmt::Display for StreamingWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flink { job, operator } => {
                write!(f, "the Flink job {job}")?;
                match operator {
                    Some(operator) => write!(f, " (operator {operator})"),
                    None => Ok(()),
                }
            }
            Self::Spark { query } => write!(f, "the Spark streaming query {query}"),
            Self::KafkaConnect { key } => write!(f, "the Kafka Connect sink that writes {key}"),
        }
    }
}
