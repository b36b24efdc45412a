//! One request to the server. No message from here holds credentials, or text that could.

use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{StatusCode, Uri};
use reqwest::Url;

use super::Push;
use super::upload::Upload;
use crate::http::client::{self, describe, proxy, start_of_body};
use crate::http::quote::Quoter;

const REQUEST_TIME: Duration = Duration::from_secs(30);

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
        let http = client::builder(&uri)?
            .default_headers(headers(push)?)
            .timeout(REQUEST_TIME)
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
