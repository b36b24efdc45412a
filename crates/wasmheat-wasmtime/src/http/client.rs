//! What pushing and fetching have in common as clients of a server.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{ClientBuilder, Response, redirect};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

/// How much of a refusal's body is read.
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// A client for requests to `uri`, through the proxy that the environment names.
pub(super) fn builder(uri: &Uri) -> Result<ClientBuilder, String> {
    let needs_tls = is_https(uri) || proxy(uri).is_some_and(|it| is_https(it.uri()));
    Ok(reqwest::Client::builder()
        .user_agent(concat!("wasmheat/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls(needs_tls)?)
        // A redirect would take the credentials elsewhere.
        .redirect(redirect::Policy::none()))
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
pub(super) fn proxy(uri: &Uri) -> Option<Intercept> {
    Matcher::from_system().intercept(uri)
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

pub(super) async fn start_of_body(mut answer: Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Ok(Some(chunk)) = answer.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

/// The innermost cause. Those around it only say that a request failed, and to which URL.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
