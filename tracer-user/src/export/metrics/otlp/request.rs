//! [`Metrics`] as the message that OTLP exports.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value},
    metrics::v1::{exponential_histogram_data_point::Buckets, metric::Data, *},
    resource::v1::Resource,
};

use crate::{
    export::metrics::{
        Metrics,
        exponential::{self, Exponential},
        families::{self, Family, Point, Points, Unit},
    },
    recording::Distribution,
};

const CUMULATIVE: i32 = AggregationTemporality::Cumulative as i32;

fn attributes(pairs: impl IntoIterator<Item = (impl Into<String>, String)>) -> Vec<KeyValue> {
    let value = |text| Some(AnyValue { value: Some(any_value::Value::StringValue(text)) });
    pairs
        .into_iter()
        .map(|(key, text)| KeyValue { key: key.into(), value: value(text), ..KeyValue::default() })
        .collect()
}

fn metric(family: Family, now: u64) -> Metric {
    let scale = family.scale();
    let number = |Point { labels, started_unix_ns, value }: Point<u64>| NumberDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: started_unix_ns,
        time_unix_nano: now,
        value: Some(number_data_point::Value::AsDouble(value as f64 / scale)),
        ..NumberDataPoint::default()
    };
    let data = match family.points {
        Points::Histogram(points) => Data::ExponentialHistogram(ExponentialHistogram {
            data_points: points
                .into_iter()
                .map(|point| histogram_point(point, scale, now))
                .collect(),
            aggregation_temporality: CUMULATIVE,
        }),
        Points::Counter(points) => Data::Sum(Sum {
            data_points: points.into_iter().map(number).collect(),
            aggregation_temporality: CUMULATIVE,
            is_monotonic: true,
        }),
        Points::Gauge(value) => Data::Gauge(Gauge {
            data_points: vec![number(Point { labels: Vec::new(), started_unix_ns: 0, value })],
        }),
    };
    let unit = match family.unit {
        Unit::Seconds => "s",
        Unit::Bytes => "By",
        Unit::Count(things) => things,
    };
    Metric {
        name: family.name.into(),
        unit: unit.into(),
        description: family.help.into(),
        data: Some(data),
        ..Metric::default()
    }
}

/// `resource` adds to the usual attributes, and overrides them.
pub fn of(metrics: &Metrics, resource: &BTreeMap<String, String>) -> ExportMetricsServiceRequest {
    let scope = InstrumentationScope {
        name: "tracer".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let scope_metrics = vec![ScopeMetrics {
        scope: Some(scope),
        metrics: families::of(metrics)
            .map(|family| metric(family, metrics.updated_unix_ns))
            .collect(),
        ..ScopeMetrics::default()
    }];
    let host = resource.get("host.name").cloned().unwrap_or(metrics.host.to_string());
    let usual = [
        ("service.name", "tracer".into()),
        ("service.instance.id", host.clone()),
        ("host.name", host),
    ];
    let identity: BTreeMap<_, _> = usual
        .into_iter()
        .chain(resource.iter().map(|(key, value)| (&**key, value.clone())))
        .collect();
    let resource = Some(Resource { attributes: attributes(identity), ..Resource::default() });
    ExportMetricsServiceRequest {
        resource_metrics: vec![ResourceMetrics {
            resource,
            scope_metrics,
            ..ResourceMetrics::default()
        }],
    }
}

fn histogram_point(
    point: Point<&Distribution>,
    unit: f64,
    now: u64,
) -> ExponentialHistogramDataPoint {
    let values = point.value;
    let Exponential { zeros, buckets } = Exponential::of(values, unit);
    let first = buckets.first().map_or(1, |&(index, _)| index);
    let mut bucket_counts = Vec::new();
    for (index, count) in buckets {
        bucket_counts.resize((index - first) as usize, 0);
        bucket_counts.push(count);
    }
    ExponentialHistogramDataPoint {
        attributes: attributes(point.labels),
        start_time_unix_nano: point.started_unix_ns,
        time_unix_nano: now,
        count: values.count(),
        sum: Some(values.sum() as f64 / unit),
        max: values.max().map(|max| max as f64 / unit),
        scale: exponential::SCALE,
        zero_count: zeros,
        positive: Some(Buckets { offset: first - 1, bucket_counts }),
        ..ExponentialHistogramDataPoint::default()
    }
}
