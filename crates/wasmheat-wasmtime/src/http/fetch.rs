//! Getting a profile from a server.

use std::time::Duration;

use hyper::Uri;
use wasmheat_profile::Profile;
use wasmheat_profile::internal::MAX_FILE_BYTES;

use super::client::{self, describe, start_of_body};
use super::quote::Quoter;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Beyond the seconds that the server is asked to record for.
const ANSWER_TIME: Duration = Duration::from_secs(120);

/// Gets the profile at an `http` or `https` URL, such as a listener's `/debug/pprof/profile`.
///
/// `token` is sent as a bearer token. The error is a sentence that has neither it nor the URL.
pub async fn fetch(url: &str, token: Option<&str>) -> Result<Profile, String> {
    let uri: Uri = url
        .parse()
        .map_err(|cause| format!("it is no URL: {cause}"))?;
    if uri.authority().is_some_and(|it| it.as_str().contains('@')) {
        return Err("it has credentials in it, where others can read them".to_owned());
    }
    let query = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
    let mut seconds = query.filter(|(key, _)| key == "seconds");
    let recording = seconds.find_map(|(_, it)| Duration::try_from_secs_f64(it.parse().ok()?).ok());
    let patience = ANSWER_TIME
        + recording
            .unwrap_or_default()
            .min(Duration::from_secs(86_400));

    let authorization = token.map(|token| format!("Bearer {token}"));
    let for_proxy = client::proxy(&uri);
    let for_proxy = for_proxy
        .as_ref()
        .and_then(|it| it.basic_auth()?.to_str().ok());
    let quoter = Quoter::hiding(authorization.as_deref().into_iter().chain(for_proxy));
    let failed = |error: reqwest::Error| match error.is_timeout() {
        true => "the server did not answer in time".to_owned(),
        false => quoter.clean(&describe(&error)),
    };
    let http = client::builder(&uri)?
        .connect_timeout(CONNECT_TIME)
        .timeout(patience);
    let request = http.build().map_err(failed)?.get(url);
    let request = token
        .into_iter()
        .fold(request, |it, token| it.bearer_auth(token));
    let mut answer = request.send().await.map_err(failed)?;
    let status = answer.status();
    if !status.is_success() {
        let body = quoter.quote(&start_of_body(answer).await);
        let body = body.map_or_else(String::new, |body| format!(": {body}"));
        return Err(format!("the server answered {status}{body}"));
    }
    let mut bytes = Vec::new();
    // Reading refuses what is over the limit.
    while bytes.len() as u64 <= MAX_FILE_BYTES
        && let Some(chunk) = answer.chunk().await.map_err(failed)?
    {
        bytes
            .try_reserve(chunk.len())
            .map_err(|_| "it does not fit in memory")?;
        bytes.extend_from_slice(&chunk);
    }
    Profile::from_bytes(&bytes).map_err(|cause| quoter.clean(&cause.to_string()))
}
