//! One request to the server. No message from here holds credentials, or text that could.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::Push;
use super::upload::Upload;

const REQUEST_TIME: Duration = Duration::from_secs(30);

pub(super) struct Client {
    host: String,
    port: u16,
    path: String,
    headers: HeaderMap,
    tls: Option<TlsConnector>,
}

pub(super) enum Failure {
    /// Trying again would not help.
    Refused(String),
    Passing(String),
}

/// Whether it is plain HTTP to another machine.
pub(super) fn is_exposed(url: &str) -> bool {
    let is_local =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    url.parse()
        .is_ok_and(|uri: Uri| uri.scheme_str() != Some("https") && !is_local(bare_host(&uri)))
}

fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or("").trim_matches(['[', ']'])
}

impl Client {
    pub fn new(push: &Push) -> Result<Self, String> {
        const EXAMPLE: &str =
            "the URL to push to must be like http://localhost:4040 or https://example.com/path";
        let uri: Uri = push.url.parse().map_err(|_| EXAMPLE)?;
        let authority = uri.authority().ok_or(EXAMPLE)?.as_str();
        if authority.contains('@') {
            return Err("the URL to push to has credentials in it, where others can read them; give them apart".to_owned());
        }
        let is_secure = match uri.scheme_str() {
            Some("https") if uri.query().is_none() => true,
            Some("http") if uri.query().is_none() => false,
            _ => return Err(EXAMPLE.to_owned()),
        };
        let mut headers = HeaderMap::new();
        for (name, value) in [
            (header::HOST, Some(authority)),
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
                let value = HeaderValue::from_str(value);
                let mut value = value.map_err(|_| {
                    format!("the value for the header {name} has a control character")
                })?;
                value.set_sensitive(name == header::AUTHORIZATION);
                headers.insert(name, value);
            }
        }
        let base = uri.path().trim_end_matches('/');
        Ok(Self {
            host: bare_host(&uri).to_owned(),
            port: uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
            path: format!("{}/ingest", base.strip_suffix("/ingest").unwrap_or(base)),
            headers,
            tls: is_secure.then(connector).transpose()?,
        })
    }

    /// Redirects are not followed, as they would take the credentials elsewhere.
    pub async fn send(&self, upload: &Upload) -> Result<(), Failure> {
        let status = match tokio::time::timeout(REQUEST_TIME, self.request(upload)).await {
            Ok(Ok(status)) => status,
            Ok(Err(cause)) => return Err(Failure::Passing(cause.to_string())),
            Err(_) => {
                return Err(Failure::Passing(
                    "the server did not answer in time".to_owned(),
                ));
            }
        };
        let cause = format!("the server answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::Passing(cause))
            }
            _ if status.is_server_error() => Err(Failure::Passing(cause)),
            _ => Err(Failure::Refused(cause)),
        }
    }

    async fn request(&self, upload: &Upload) -> Result<StatusCode, Box<dyn Error>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        match &self.tls {
            Some(tls) => {
                self.exchange(
                    tls.connect(self.host.clone().try_into()?, stream).await?,
                    upload,
                )
                .await
            }
            None => self.exchange(stream, upload).await,
        }
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        upload: &Upload,
    ) -> Result<StatusCode, Box<dyn Error>> {
        let request = Request::post(format!("{}?{}", self.path, upload.query));
        let mut request = request.body(Full::new(upload.body.clone()))?;
        *request.headers_mut() = self.headers.clone();
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut answer = std::pin::pin!(sender.send_request(request));
        let answer = tokio::select! {
            answer = answer.as_mut() => answer,
            _ = connection => answer.await,
        };
        Ok(answer?.status())
    }
}

/// It trusts the system's certificates, or those of `SSL_CERT_FILE`.
fn connector() -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(
            "no certificates were found to check the server by; set SSL_CERT_FILE".to_owned(),
        );
    }
    #[allow(
        deprecated,
        reason = "it is the one that Wasmtime's own HTTP is built with"
    )]
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}
