//! One request to the server. No message from here holds credentials, or text that could.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{Response, Url, redirect};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::Push;
use super::quote::Quoter;
use super::upload::Upload;

const REQUEST_TIME: Duration = Duration::from_secs(30);
/// How much of a refusal's body is read.
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    /// Names the proxy in a message, if there is one.
    route: String,
    quoter: Quoter,
}

pub(super) struct Failure {
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    pub cause: String,
}

/// Whether it is plain HTTP to another machine, or through a proxy on one.
pub(super) fn is_exposed(url: &str) -> bool {
    let is_remote = |uri: &Uri| {
        let host = uri.host().unwrap_or("").trim_matches(['[', ']']);
        host != "localhost" && !host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    url.parse().is_ok_and(|uri: Uri| {
        !is_https(&uri) && (is_remote(&uri) || proxy(&uri).is_some_and(|it| is_remote(it.uri())))
    })
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// The proxy that the environment names. reqwest picks it in this very way.
fn proxy(uri: &Uri) -> Option<Intercept> {
    Matcher::from_system().intercept(uri)
}

impl Client {
    pub fn new(push: &Push) -> Result<Self, String> {
        const EXAMPLE: &str =
            "the URL to push to must be like http://localhost:4040 or https://example.com/path";
        let uri: Uri = push.url.parse().map_err(|_| EXAMPLE)?;
        if uri.authority().ok_or(EXAMPLE)?.as_str().contains('@') {
            return Err("the URL to push to has credentials in it, where others can read them; give them apart".to_owned());
        }
        if !matches!(uri.scheme_str(), Some("http" | "https")) || uri.query().is_some() {
            return Err(EXAMPLE.to_owned());
        }
        let mut url = Url::parse(&push.url).map_err(|_| EXAMPLE)?;
        let base = uri.path().trim_end_matches('/');
        url.set_path(&format!(
            "{}/ingest",
            base.strip_suffix("/ingest").unwrap_or(base)
        ));

        let proxy = proxy(&uri);
        let needs_tls = is_https(&uri) || proxy.as_ref().is_some_and(|it| is_https(it.uri()));
        let http = reqwest::Client::builder()
            .default_headers(headers(push)?)
            .tls_backend_preconfigured(tls(needs_tls)?)
            .timeout(REQUEST_TIME)
            // A redirect would take the credentials elsewhere.
            .redirect(redirect::Policy::none())
            // A server may close a connection between two pushes, just as the second is sent.
            .pool_max_idle_per_host(0)
            .build();
        let for_proxy = proxy.as_ref().and_then(|it| it.basic_auth()?.to_str().ok());
        let host = proxy.as_ref().and_then(|it| it.uri().authority());
        // A password may have an `@` of its own, and the rest of it then passes for the host.
        let host = host.and_then(|it| it.as_str().rsplit('@').next());
        Ok(Self {
            http: http.map_err(|error| describe(&error))?,
            url,
            route: host.map_or_else(String::new, |host| format!(" (through the proxy {host})")),
            quoter: Quoter::hiding(push.authorization.as_deref().into_iter().chain(for_proxy)),
        })
    }

    pub async fn send(&self, upload: &Upload) -> Result<(), Failure> {
        let mut url = self.url.clone();
        url.set_query(Some(&upload.query));
        let (status, cause) = match self.http.post(url).body(upload.body.clone()).send().await {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => {
                let status = answer.status();
                // Only the body says which of its limits Pyroscope has applied.
                let body = self.quoter.quote(&start_of_body(answer).await);
                let body = body.map_or_else(String::new, |body| format!(": {body}"));
                (Some(status), format!("the server answered {status}{body}"))
            }
            Err(error) if error.is_timeout() => {
                (None, "the server did not answer in time".to_owned())
            }
            Err(error) => (None, self.quoter.clean(&describe(&error))),
        };
        let cause = cause + &self.route;
        Err(Failure { status, cause })
    }
}

fn headers(push: &Push) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in [
        (header::CONTENT_TYPE, Some("application/octet-stream")),
        (
            header::USER_AGENT,
            Some(concat!("wasmheat/", env!("CARGO_PKG_VERSION"))),
        ),
        (header::AUTHORIZATION, push.authorization.as_deref()),
        (
            header::HeaderName::from_static("x-scope-orgid"),
            push.tenant.as_deref(),
        ),
    ] {
        if let Some(value) = value {
            let mut value = HeaderValue::from_str(value)
                .map_err(|_| format!("the value for the header {name} has a control character"))?;
            value.set_sensitive(name == header::AUTHORIZATION);
            headers.insert(name, value);
        }
    }
    Ok(headers)
}

/// It trusts the system's certificates, or those of `SSL_CERT_FILE`, and only reads them if needed.
fn tls(is_needed: bool) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    if is_needed {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(
                "no certificates were found to check the server by; set SSL_CERT_FILE".to_owned(),
            );
        }
    }
    #[allow(
        deprecated,
        reason = "it is the one that Wasmtime's own HTTP is built with"
    )]
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

async fn start_of_body(mut answer: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = answer.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// The innermost cause. Those around it only say that a request failed, and to which URL.
fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
