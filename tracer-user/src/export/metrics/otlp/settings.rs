//! Where and how to push, from the command line and OpenTelemetry's standard variables.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderName, HeaderValue, Uri};

/// Gives an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Settings {
    pub url: Uri,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub resource: BTreeMap<String, String>,
    pub is_compressed: bool,
    pub timeout: Duration,
    /// The paths of PEM files.
    pub trusted: Option<String>,
    pub client_certificate_and_key: Option<(String, String)>,
}

/// An empty variable is one that is not set.
pub fn from_the_process(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variable for metrics, or else the one for all signals, with its name.
fn exporter_variable(environment: Environment, name: &str) -> Option<(String, String)> {
    let names = ["METRICS_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{name}"));
    names.into_iter().find_map(|name| Some((environment(&name)?.trim().to_owned(), name)))
}

/// Whether the variables alone ask for pushing.
pub fn is_asked_for(environment: Environment) -> bool {
    let is_disabled =
        environment("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let has_otlp =
        |listed: String| listed.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
    exporter_variable(environment, "ENDPOINT").is_some()
        && !is_disabled
        && environment("OTEL_METRICS_EXPORTER").is_none_or(has_otlp)
}

fn url(given: Option<&str>, environment: Environment) -> Result<Uri> {
    let (text, origin) = match given {
        Some(given) => (given.to_owned(), "--otlp".to_owned()),
        None => exporter_variable(environment, "ENDPOINT")
            .unwrap_or(("http://localhost:4318".into(), String::new())),
    };
    let is_usable =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    let url = text
        .parse()
        .ok()
        .filter(is_usable)
        .with_context(|| format!("{origin} needs a URL such as http://localhost:4318"))?;
    let is_base = if given.is_some() {
        url.path() == "/" && url.query().is_none()
    } else {
        !origin.contains("METRICS")
    };
    if !is_base {
        return Ok(url);
    }
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = format!("{}/v1/metrics{query}", url.path().trim_end_matches('/'));
    let mut parts = url.into_parts();
    parts.path_and_query = Some(path.parse()?);
    Ok(Uri::from_parts(parts)?)
}

/// `NAME=VALUE,NAME=VALUE`, percent-encoded.
fn pairs(listed: &str) -> Option<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair =
        |pair: &str| pair.split_once('=').and_then(|(name, value)| decode(name).zip(decode(value)));
    listed.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

fn headers(listed: &str) -> Option<Vec<(HeaderName, HeaderValue)>> {
    pairs(listed)?
        .into_iter()
        .map(|(name, value)| name.parse().ok().zip(value.try_into().ok()))
        .collect()
}

impl Settings {
    pub fn new(given_url: Option<&str>, environment: Environment) -> Result<Self> {
        let variable = |name| exporter_variable(environment, name);
        // A message leaves the list out, since it may hold secrets.
        let bad_list = |name: &str| format!("{name} must be NAME=VALUE,NAME=VALUE");
        let headers = variable("HEADERS")
            .map(|(listed, name)| headers(&listed).with_context(|| bad_list(&name)));
        let listed = environment("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        let mut resource: BTreeMap<_, _> = pairs(&listed)
            .with_context(|| bad_list("OTEL_RESOURCE_ATTRIBUTES"))?
            .into_iter()
            .collect();
        resource.extend(environment("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        if let Some((protocol, name)) = variable("PROTOCOL").filter(|_| given_url.is_none()) {
            ensure!(
                !protocol.eq_ignore_ascii_case("grpc"),
                "{name} is grpc, and tracer sends only http/protobuf: give the collector's HTTP address with --otlp"
            );
        }
        let is_compressed =
            match variable("COMPRESSION").map(|(value, name)| (value.to_lowercase(), name)) {
                Some((value, name)) if value != "gzip" && value != "none" => {
                    bail!("{name} must be gzip or none")
                }
                found => found.is_some_and(|(value, _)| value == "gzip"),
            };
        let timeout_ms = variable("TIMEOUT").map(|(value, name)| {
            value.parse::<u32>().with_context(|| format!("{name} must be in milliseconds"))
        });
        let [trusted, certificate, key] =
            ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|name| Some(variable(name)?.0));
        ensure!(
            certificate.is_some() == key.is_some(),
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY go together"
        );
        Ok(Self {
            url: url(given_url, environment)?,
            headers: headers.transpose()?.unwrap_or_default(),
            resource,
            is_compressed,
            // Zero is no limit.
            timeout: Duration::from_millis(
                timeout_ms
                    .transpose()?
                    .map_or(10_000, |ms| if ms == 0 { u32::MAX } else { ms })
                    .into(),
            ),
            trusted,
            client_certificate_and_key: certificate.zip(key),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within<T>(variables: &str, read: impl Fn(Environment) -> T) -> T {
        let variables = variables.replace('*', "EXPORTER_OTLP");
        let value = |name: &str| {
            variables
                .split(' ')
                .find_map(|it| it.strip_prefix(&format!("{}=", &name[5..])).map(String::from))
        };
        read(&value)
    }

    #[test]
    fn a_base_url_gains_the_path_and_the_one_for_metrics_does_not() {
        for (given, variables, expected) in [
            (None, "", "http://localhost:4318/v1/metrics"),
            (None, "*_ENDPOINT=https://a/otlp/", "https://a/otlp/v1/metrics"),
            (None, "*_ENDPOINT=http://a *_METRICS_ENDPOINT=http://b", "http://b/"),
            (Some("http://c"), "*_METRICS_ENDPOINT=http://b", "http://c/v1/metrics"),
            (Some("http://c/own"), "", "http://c/own"),
        ] {
            assert_eq!(within(variables, |it| url(given, it)).unwrap(), expected);
        }
    }

    #[test]
    fn the_more_specific_variable_wins() {
        let variables = "*_HEADERS=a=1 *_METRICS_HEADERS=b=2 RESOURCE_ATTRIBUTES=service.name=x,zone=a%2Cb SERVICE_NAME=y";
        let Settings { headers, resource, .. } =
            within(variables, |it| Settings::new(None, it)).unwrap();
        assert!(headers.len() == 1 && headers[0].0 == "b");
        assert_eq!(resource.into_values().collect::<Vec<_>>(), ["y", "a,b"]);
    }

    #[test]
    fn an_endpoint_asks_for_pushing_unless_that_is_turned_off() {
        let asked = ["", "SDK_DISABLED=TRUE", "METRICS_EXPORTER=none"]
            .map(|more| within(&format!("*_ENDPOINT=http://a {more}"), is_asked_for));
        assert_eq!((asked, within("", is_asked_for)), ([true, false, false], false));
    }

    #[test]
    fn a_bad_variable_is_named() {
        for bad in [
            "*_HEADERS=a",
            "*_HEADERS=a=b%0Ac",
            "*_COMPRESSION=zip",
            "*_PROTOCOL=grpc",
            "*_METRICS_ENDPOINT=a:1",
            "*_TIMEOUT=1s",
        ] {
            let error = within(bad, |it| Settings::new(None, it)).err().unwrap().to_string();
            assert!(error.contains(bad[1..].split('=').next().unwrap()), "{error}");
        }
        crate::os::fuzz::check("x-token=a%20b,c=d", |listed| headers(listed).is_some());
    }
}
