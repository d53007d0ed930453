//! The values of one scrape, collected as the metric families that the encoder takes.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tidelog_broker::meters::Histogram;

#[derive(Debug, Default)]
pub struct Families(Vec<Family>);

#[derive(Debug)]
pub struct Family {
    name: String,
    help: String,
    kind: MetricType,
    series: Vec<Series>,
}

#[derive(Debug)]
struct Series {
    labels: Vec<(&'static str, String)>,
    /// For a histogram, this is the sum.
    value: f64,
    buckets: Vec<(f64, u64)>,
}

impl Families {
    fn begin(&mut self, name: &str, help: &str, kind: MetricType) -> &mut Family {
        self.0.push_mut(Family {
            name: format!("tidelog_{name}"),
            help: format!("{help}."),
            kind,
            series: Vec::new(),
        })
    }

    pub fn gauge(&mut self, name: &str, help: &str) -> &mut Family {
        self.begin(name, help, MetricType::Gauge)
    }

    /// The encoder adds `_total`.
    pub fn counter(&mut self, name: &str, help: &str) -> &mut Family {
        self.begin(name, help, MetricType::Counter)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> &mut Family {
        self.begin(name, help, MetricType::Histogram)
    }

    pub fn encode(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any write");
        text
    }
}

impl Family {
    pub fn only(&mut self, value: f64) {
        self.add([], value);
    }

    pub fn add<const N: usize>(&mut self, labels: [(&'static str, &str); N], value: f64) {
        let labels = labels.map(|(name, value)| (name, value.to_owned())).into();
        self.series.push(Series { labels, value, buckets: Vec::new() });
    }

    pub fn add_histogram<const N: usize>(
        &mut self,
        labels: [(&'static str, &str); N],
        it: &Histogram,
    ) {
        self.add(labels, it.sum.seconds());
        self.series.last_mut().expect("it was just added").buckets = it.buckets();
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, kind, series } in self.0.iter().filter(|it| !it.series.is_empty())
        {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for it in series {
                match it.labels.is_empty() {
                    true => it.encode(&mut family, *kind)?,
                    false => it.encode(&mut family.encode_family(&it.labels)?, *kind)?,
                }
            }
        }
        Ok(())
    }
}

impl Series {
    fn encode(&self, encoder: &mut MetricEncoder, kind: MetricType) -> fmt::Result {
        let Series { value, buckets, .. } = self;
        match kind {
            MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            MetricType::Histogram => encoder.encode_histogram::<NoLabelSet>(
                *value,
                buckets.iter().map(|it| it.1).sum(),
                buckets,
                None,
            ),
            _ => encoder.encode_gauge(value),
        }
    }
}
