//! What the HTTP side counts, and the page that shows it with the service's own metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use strum::IntoEnumIterator;

use super::operation::Operation;
use crate::{api::Code, service::Service};

type Requests = Family<[(&'static str, &'static str); 2], Counter>;

pub struct Metrics {
    registry: Registry,
    requests: Requests,
    /// For each operation, so that a success costs no look-up.
    successes: Vec<Counter>,
    pub degraded_grants: Counter,
}

impl Metrics {
    pub fn new(service: &Service) -> Self {
        let mut registry = Registry::with_prefix("latchd");
        let requests = Requests::default();
        let degraded_grants = Counter::default();
        registry.register(
            "requests",
            "Requests answered, by operation and outcome",
            requests.clone(),
        );
        registry.register(
            "degraded_grants",
            "Grants under `fail_open`, which excluded nobody",
            degraded_grants.clone(),
        );
        service.register_metrics(&mut registry);
        let successes = Operation::iter()
            .map(|operation| counter(&requests, operation, "ok"))
            .collect();
        Self {
            registry,
            requests,
            successes,
            degraded_grants,
        }
    }

    pub fn count(&self, operation: Operation, error: Option<Code>) {
        match error {
            None => self.successes[operation as usize].inc(),
            Some(code) => counter(&self.requests, operation, code.into()).inc(),
        };
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}

fn counter(requests: &Requests, operation: Operation, outcome: &'static str) -> Counter {
    requests.get_or_create_owned(&[("operation", operation.into()), ("outcome", outcome)])
}
