//! A pprof profile, with the flame graph's stacks. The messages are those of pprof's `profile.proto`.

use std::io::Write;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use foldhash::HashMap;
use prost::Message;

use super::attribution::{Attribution, Order, Path};
use crate::recording::{Frame, Name, Recording, Row};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_ns: i64,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<Name, i64>,
    locations: HashMap<Frame, u64>,
}

impl Builder {
    fn string(&mut self, text: &Name) -> i64 {
        let strings = &mut self.profile.strings;
        *self.strings.entry(text.clone()).or_insert_with(|| {
            strings.push(text.to_string());
            strings.len() as i64 - 1
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        if let Some(&id) = self.locations.get(frame) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let function = Function {
            id,
            name: self.string(&frame.function),
            file: self.string(&frame.file.clone().unwrap_or_default()),
        };
        self.profile.functions.push(function);
        self.profile.locations.push(Location {
            id,
            lines: vec![Line { function: id, line: frame.line.unwrap_or(0).into() }],
        });
        self.locations.insert(frame.clone(), id);
        id
    }

    fn add(&mut self, row: &Row, mut paths: Vec<Path>) {
        let [program, source] = [&row.who.comm, &row.source]
            .map(|name| self.location(&Frame { function: name.clone(), ..Frame::default() }));
        let tags = [
            ("pid", row.who.pid.map(|pid| pid.to_string().into())),
            ("container", row.who.origin.short_container()),
            ("host", row.who.host.clone()),
            ("estimate", row.usage.has_estimated_times().then(|| "sampled".into())),
        ];
        let tags: Vec<_> = tags
            .into_iter()
            .filter_map(|(key, text)| Some((self.string(&key.into()), self.string(&text?))))
            .collect();
        let totals = [row.usage.cpu_ns(), row.usage.queries, row.usage.kernel_bytes.sum()];
        paths.extend(paths.is_empty().then_some(Path { cpu_ns: 0, user: &[], kernel: &[] }));
        // Queries and bytes follow the time. Rounding the running total keeps their sums exact.
        let (mut time_so_far, mut given) = (0, [0; 3]);
        for path in paths {
            time_so_far += u128::from(path.cpu_ns);
            let due = totals.map(|total| {
                (u128::from(total) * time_so_far)
                    .checked_div(totals[0].into())
                    .map_or(total, |due| due as u64)
            });
            let values = due.iter().zip(given).map(|(due, given)| (due - given) as i64).collect();
            given = due;
            let mut locations: Vec<_> =
                path.kernel.iter().map(|frame| self.location(frame)).chain([source]).collect();
            locations.extend(path.user.iter().map(|frame| self.location(frame)).chain([program]));
            let labels = tags.iter().map(|&(key, text)| Label { key, text }).collect();
            self.profile.samples.push(Sample { locations, values, labels });
        }
    }
}

pub fn write(recording: &Recording, out: &mut impl Write) -> Result<()> {
    let mut builder = Builder::default();
    builder.string(&Name::default());
    for (kind, unit) in [("time", "nanoseconds"), ("queries", "count"), ("bytes", "bytes")] {
        let kind =
            ValueType { kind: builder.string(&kind.into()), unit: builder.string(&unit.into()) };
        builder.profile.sample_types.push(kind);
    }
    builder.profile.default_sample_type = builder.profile.sample_types[0].kind;
    (builder.profile.time_ns, builder.profile.duration_ns) =
        (recording.summary().started_unix_ns as i64, recording.duration_ns as i64);
    let attribution = Attribution::new(recording, Order::CallersFirst);
    recording.exported_rows().iter().for_each(|row| builder.add(row, attribution.paths(row)));
    let mut zipped = GzEncoder::new(out, Compression::fast());
    zipped.write_all(&builder.profile.encode_to_vec())?;
    Ok(zipped.finish().map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::recording::{Usage, sample};

    #[test]
    fn the_samples_add_up_to_the_rows_and_run_from_the_kernel_to_the_program() {
        let (recording, mut zipped, mut bytes) = (sample::busy(), Vec::new(), Vec::new());
        write(&recording, &mut zipped).unwrap();
        flate2::read::GzDecoder::new(&zipped[..]).read_to_end(&mut bytes).unwrap();
        let profile = Profile::decode(&bytes[..]).unwrap();
        let total = |kind: usize| {
            profile.samples.iter().map(|sample| sample.values[kind] as u64).sum::<u64>()
        };
        let all: Usage = recording.rows.iter().map(|row| &row.usage).sum();
        assert_eq!([0, 1, 2].map(total), [all.cpu_ns(), all.queries, all.kernel_bytes.sum()]);
        let name = |id: &u64| &*profile.strings[profile.functions[*id as usize - 1].name as usize];
        let stack: Vec<_> = profile.samples[0].locations.iter().map(name).collect();
        assert_eq!(
            stack,
            [
                "do_task_stat",
                "vfs_read",
                "/proc/<pid>/task/<tid>/stat",
                "read",
                "slow_thread_cpu_time",
                "main",
                "java"
            ]
        );
        assert_eq!(profile.strings[0], "");
    }
}
