//! An HdrHistogram interval log, with a tagged histogram for each row, measure and interval.

use std::{
    io::{self, Cursor, Write},
    ops::Range,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow};
use fdeflate::StoredOnlyCompressor;
use foldhash::HashMap;
use hdrhistogram::{
    Counter, Histogram,
    serialization::{
        Serializer, V2Serializer,
        interval_log::{IntervalLogWriterBuilder, Tag},
    },
};

use crate::{
    os::parallel,
    recording::{Distribution, Recording, Row, Slice},
};

/// Finer than tracer's own buckets, by a factor of eight.
const DIGITS: u8 = 2;

pub fn write(recording: &Recording, out: &mut impl Write) -> Result<()> {
    let started =
        SystemTime::UNIX_EPOCH + Duration::from_nanos(recording.summary().started_unix_ns);
    let rows = recording.exported_rows();
    let tags = tags(&rows);
    let mut header = IntervalLogWriterBuilder::new();
    header.add_comment("[tracer: each tag is MEASURE:COMM:PID:SOURCE:TARGET]");
    for (_, tag) in rows.iter().zip(&tags).filter(|(row, _)| row.usage.has_estimated_times()) {
        header.add_comment(&format!("[tracer: estimated by sampling: latency_ns:{tag}]"));
    }
    header
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(started)
        .with_base_time(started)
        .begin_log_with(out, &mut Stored::default())?;
    let mut slices: Vec<_> = rows
        .iter()
        .zip(&tags)
        .flat_map(|(row, tag)| row.timeline.slices().iter().map(move |slice| (slice, tag)))
        .collect();
    slices.sort_by_key(|(slice, _)| slice.interval);
    let runs = parallel::map_runs(&slices, |slices| lines(recording, slices))?;
    Ok(runs.iter().try_for_each(|lines| out.write_all(lines))?)
}

fn lines(recording: &Recording, slices: &[(&Slice, &String)]) -> Result<Vec<u8>> {
    let (mut lines, mut serializer) = (Vec::new(), Stored::default());
    let mut log = IntervalLogWriterBuilder::new().begin_log_with(&mut lines, &mut serializer)?;
    for (slice, tag) in slices {
        let Range { start, end } = recording.interval(slice.interval);
        let [start, length] = [start, end.saturating_sub(start)].map(Duration::from_nanos);
        for (measure, values) in
            [("latency_ns", &slice.latency_ns), ("kernel_bytes", &slice.kernel_bytes)]
        {
            if !values.is_empty() {
                let tag = format!("{measure}:{tag}");
                log.write_histogram(
                    &histogram(values)?,
                    start,
                    length,
                    Some(Tag::new(&tag).context("a bad tag")?),
                )
                .map_err(|error| anyhow!("{error}"))?;
            }
        }
    }
    Ok(lines)
}

/// One for each row, all different, with nothing that the format or a spreadsheet would act on.
fn tags(rows: &[Row]) -> Vec<String> {
    let mut uses: HashMap<String, u32> = HashMap::default();
    let tag = |row: &Row| {
        let pid = row.who.pid.map(|pid| pid.to_string()).unwrap_or_default();
        let host = row.who.host.as_ref().map(|host| format!("@{host}")).unwrap_or_default();
        let tag = format!("{}:{pid}{host}:{}:{}", row.who.comm, row.source, row.about);
        let tag = tag.replace(
            |character: char| !character.is_ascii_graphic() || ",;\"#".contains(character),
            "_",
        );
        match uses.entry(tag.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => tag,
            again => format!("{tag}#{again}"),
        }
    };
    rows.iter().map(tag).collect()
}

fn histogram(values: &Distribution) -> Result<Histogram<u64>> {
    let max = values.max().unwrap_or(0).min(u64::MAX / 4);
    let mut histogram = Histogram::new_with_max(max.max(2), DIGITS)?;
    let last = values.buckets().len() - 1;
    for (at, (value, count)) in values.values().enumerate() {
        // One value of the last bucket is known exactly.
        let exact = u64::from(at == last);
        for (value, count) in [(value.min(max), count - exact), (max, exact)]
            .into_iter()
            .filter(|&(_, count)| count != 0)
        {
            histogram.record_n(value, count)?;
        }
    }
    Ok(histogram)
}

/// The compressed encoding that logs need, with the data in stored blocks. Starting a compressor
/// takes far longer than writing a histogram of a few dozen bytes, and saves nothing.
#[derive(Default)]
struct Stored {
    plain: V2Serializer,
    encoded: Vec<u8>,
}

impl Serializer for Stored {
    type SerializeError = io::Error;

    fn serialize<T: Counter, W: Write>(
        &mut self,
        histogram: &Histogram<T>,
        out: &mut W,
    ) -> io::Result<usize> {
        const COMPRESSED_COOKIE: u32 = 0x1c84_9314;
        self.encoded.clear();
        self.plain.serialize(histogram, &mut self.encoded).map_err(io::Error::other)?;
        let mut stream = StoredOnlyCompressor::new(Cursor::new(Vec::new()))?;
        stream.write_data(&self.encoded)?;
        let stream = stream.finish()?.into_inner();
        let whole =
            [&COMPRESSED_COOKIE.to_be_bytes()[..], &(stream.len() as u32).to_be_bytes(), &stream]
                .concat();
        out.write_all(&whole).map(|()| whole.len())
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use hdrhistogram::serialization::{
        Deserializer,
        interval_log::{IntervalLogIterator, LogEntry},
    };

    use super::*;
    use crate::recording::sample;

    #[test]
    fn the_librarys_reader_gets_every_histogram_back() {
        let (recording, mut log) = (sample::busy(), Vec::new());
        write(&recording, &mut log).unwrap();
        let read = |entry| {
            let Ok(LogEntry::Interval(line)) = entry else { return None };
            let bytes = BASE64_STANDARD.decode(line.encoded_histogram()).unwrap();
            let histogram: Histogram<u64> =
                Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
            assert_eq!([line.start_timestamp(), line.duration()], [Duration::from_secs(1); 2]);
            Some((line.tag()?.to_string(), (histogram.len(), histogram.max())))
        };
        let found: HashMap<_, _> = IntervalLogIterator::new(&log).filter_map(read).collect();
        assert_eq!(found.len(), 7, "four latencies, and the memory of three files");
        let (count, max) = found["latency_ns:java:104:/proc/<pid>/task/<tid>/stat:self"];
        assert!(count == 100_000 && (5000..5050).contains(&max), "{count} up to {max}");
    }
}
