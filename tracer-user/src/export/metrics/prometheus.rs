//! [`Metrics`] in Prometheus's text format, and in its protobuf format, which has native histograms.

use std::{fmt, sync::Arc};

use anyhow::Result;
use prometheus_client::{
    collector::Collector,
    encoding::{
        DescriptorEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
        prometheus_protobuf, prometheus_text,
    },
    metrics::MetricType,
    registry::Registry,
};

use super::{
    Metrics,
    exponential::{self, Exponential},
    families::{self, Points, Unit},
};
use crate::recording::Distribution;

pub const TEXT: &str = prometheus_text::CONTENT_TYPE;
pub const PROTOBUF: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

pub fn text(metrics: Arc<Metrics>) -> Result<String> {
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry(metrics))?;
    Ok(text)
}

pub fn protobuf(metrics: Arc<Metrics>) -> Result<Vec<u8>> {
    Ok(prometheus_protobuf::encode_to_vec(&registry(metrics))?)
}

fn registry(metrics: Arc<Metrics>) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Exposition(metrics)));
    registry
}

#[derive(Debug)]
struct Exposition(Arc<Metrics>);

/// Classic buckets end where tracer's own do: just below each power of two and, in the range where
/// most queries fall, just below the point half way to the next. Prometheus's edges are inclusive.
fn classic_edges(bits: std::ops::RangeInclusive<u32>, halved: std::ops::Range<u32>) -> Vec<u64> {
    let starts =
        bits.flat_map(|bit| [Some(1 << bit), halved.contains(&bit).then(|| 3 << (bit - 1))]);
    starts.flatten().map(|start: u64| start - 1).collect()
}

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in families::of(&self.0) {
            let kind = match family.points {
                Points::Histogram(_) => MetricType::Histogram,
                Points::Counter(_) => MetricType::Counter,
                Points::Gauge(_) => MetricType::Gauge,
            };
            let (name, scale) = (family.prometheus_name(), family.scale());
            let mut encoder = encoder.encode_descriptor(&name, family.help, None, kind)?;
            match family.points {
                Points::Histogram(points) => {
                    let edges = match family.unit {
                        Unit::Seconds => classic_edges(7..=36, 7..20),
                        _ => [vec![0], classic_edges(6..=24, 12..16)].concat(),
                    };
                    points.iter().try_for_each(|it| {
                        histogram(encoder.encode_family(&it.labels)?, it.value, scale, &edges)
                    })
                }
                Points::Counter(points) => points.iter().try_for_each(|point| {
                    let value = point.value as f64 / scale;
                    match &point.labels[..] {
                        [] => encoder.encode_counter::<NoLabelSet, f64, f64>(&value, None),
                        labels => encoder
                            .encode_family(&labels)?
                            .encode_counter::<NoLabelSet, f64, f64>(&value, None),
                    }
                }),
                Points::Gauge(value) => encoder.encode_gauge(&(value as i64)),
            }?;
        }
        Ok(())
    }
}

fn histogram(
    mut encoder: prometheus_client::encoding::MetricEncoder,
    values: &Distribution,
    unit: f64,
    edges: &[u64],
) -> fmt::Result {
    let mut classic: Vec<(f64, u64)> =
        edges.iter().map(|&edge| (edge as f64 / unit, 0)).chain([(f64::INFINITY, 0)]).collect();
    for bucket in values.buckets() {
        classic[edges.partition_point(|&edge| edge < bucket.midpoint())].1 += bucket.count();
    }
    let exponential = Exponential::of(values, unit);
    let (mut spans, mut deltas) = (Vec::<(i32, u32)>::new(), Vec::new());
    let (mut next_index, mut last_count) = (0, 0);
    for (index, count) in exponential.buckets {
        match spans.last_mut() {
            Some((_, length)) if index == next_index => *length += 1,
            _ => spans.push((index - next_index, 1)),
        }
        deltas.push(count as i64 - last_count);
        (next_index, last_count) = (index + 1, count as i64);
    }
    let native = NativeHistogram {
        schema: exponential::SCALE,
        // Above zero, it marks the histogram as native even when all its values are zero.
        zero_threshold: 2f64.powi(-128),
        zero_count: exponential.zeros,
        negative: NativeHistogramBuckets { spans: &[], deltas: &[] },
        positive: NativeHistogramBuckets { spans: &spans, deltas: &deltas },
        created: None,
    };
    encoder.encode_histogram_with_native::<NoLabelSet>(
        values.sum() as f64 / unit,
        values.count(),
        &classic,
        None,
        native,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::sample;

    #[test]
    fn the_text_has_each_figure_in_its_unit_and_names_as_text() {
        let mut recording = sample::busy();
        recording.rows[3].source = "/sys/x".into();
        let text = text(Metrics::of(&recording).into()).unwrap();
        let is_kept = |line: &&str| {
            !line.contains("_bucket") || line.contains("stat\"") && line.contains("le=\"6.143e-6\"")
        };
        insta::assert_snapshot!(text.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    }
}
